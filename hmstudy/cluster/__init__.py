"""Actors and tasks. Nothing else imports Ray."""
