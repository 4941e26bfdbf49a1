"""The judging of points against series and maps."""
