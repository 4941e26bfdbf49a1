"""Runs in, mean and variance out."""
