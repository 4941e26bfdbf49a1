"""Designs, which choose the inputs at which the simulator is run."""
