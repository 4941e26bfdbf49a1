"""The space that is not ruled out yet (NROY): implausibility, screening, volume and sampling."""
