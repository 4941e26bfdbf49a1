"""Designs, one wave, and the strategies that join waves into a match."""
