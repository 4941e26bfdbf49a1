"""The history of a match, and the one driver that adds a wave to it."""
