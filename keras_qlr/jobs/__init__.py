"""Whole learning and search jobs, and their workers."""
