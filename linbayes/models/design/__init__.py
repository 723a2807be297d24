"""From a table to the design matrix: formulas, factors, bases and their training state."""
