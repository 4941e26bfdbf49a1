"""What users hold: a match, and the results of a study."""
