"""The Gaussian process behind every built-in emulator, with its posterior and cheap bounds on that posterior."""
