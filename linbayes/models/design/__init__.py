"""From rows to columns: formulas, factors, bases and their training state."""
