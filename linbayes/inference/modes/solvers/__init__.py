"""Minimisers of a loss plus a penalty, at given scales."""
