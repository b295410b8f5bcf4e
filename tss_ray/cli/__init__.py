"""Parsing and printing. Heavy imports wait inside the commands, so that `tss --help` is quick."""
