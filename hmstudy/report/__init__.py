"""Stored results as one HTML file, and each of its figures as a function."""
