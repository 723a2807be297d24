"""Splines: their B-spline basis, their roughness, and the smooths of formulas."""
