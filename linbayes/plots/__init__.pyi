# One line for each plot: from .module import name as name
