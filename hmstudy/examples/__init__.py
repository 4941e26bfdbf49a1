"""The built-in problems, whose true answers are known."""
