"""The work of `tss certify`."""
