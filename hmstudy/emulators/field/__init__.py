"""The emulation of series and maps through a few features."""
