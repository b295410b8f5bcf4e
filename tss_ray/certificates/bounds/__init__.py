"""The bounds that certificates rest on: how far a threat moves an image, and how often votes must then lose."""
