"""Signals, states, actions and rates. NumPy only."""
