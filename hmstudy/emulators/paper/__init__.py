"""How Salter and Williamson (2016) fit their regressions and Gaussian processes."""
