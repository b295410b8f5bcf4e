"""A threat and a noise, parsed and checked against the registries, and the rules for combining them."""
