"""Charts of analyses' results as plain Plotly specifications, which are far quicker to make than Figure objects."""
