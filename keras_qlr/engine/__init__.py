"""Training populations of one model, each member at its own rate."""
