"""Whatever turns inputs into outputs: a function, a command, or a table of runs."""
