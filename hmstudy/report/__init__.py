"""The report, which shows stored results as one HTML file, and a function for each of its figures."""
