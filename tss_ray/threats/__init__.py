"""A threat and a noise, parsed and checked against the registries, and the rules for combining them.

`threat` and `noise` are the two sections of a job, on the base in `keyed`. `combinations` has the rules.
"""
