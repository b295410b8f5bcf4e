"""Searching for a job's noise: all of `tss tune` that needs no Ray."""
