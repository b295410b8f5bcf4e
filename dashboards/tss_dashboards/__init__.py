"""Turns what a run stored into text that people read."""
