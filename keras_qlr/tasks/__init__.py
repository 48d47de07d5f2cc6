"""Data sets, model families and the task mix."""
