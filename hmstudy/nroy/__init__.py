"""Implausibility, screening, volume and sampling."""
