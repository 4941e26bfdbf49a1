"""Analyses of a finished match: the truth that it kept, comparisons, sensitivity and uncertainty."""
