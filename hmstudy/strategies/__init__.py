"""What each strategy designs, fits and rules out. Nothing outside this package asks which strategy it has."""
