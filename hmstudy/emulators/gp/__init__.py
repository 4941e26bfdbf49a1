"""The Gaussian process that every built-in emulator is: its posterior, and cheap bounds on it."""
