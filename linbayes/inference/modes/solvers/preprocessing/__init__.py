"""Piecewise linear losses on many rows, solved exactly on the few that are near the fit."""
