"""The study file, the tree of branches, and the order of work."""
