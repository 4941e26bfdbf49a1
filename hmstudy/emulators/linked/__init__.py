"""Hierarchical emulation: a simulator is emulated through the emulators of its cheap approximations."""
