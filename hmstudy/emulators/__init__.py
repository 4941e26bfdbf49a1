"""Emulators, which learn from a simulator's runs to predict an output's mean and variance."""
