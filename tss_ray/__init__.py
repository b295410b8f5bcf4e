"""Certified robustness of image classifiers to semantic transformations."""
