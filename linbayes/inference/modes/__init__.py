"""Posterior modes: `find_map`, regularisation paths and the solvers behind them."""
