"""How the default emulator chooses its own form and calibrates its own variance."""
