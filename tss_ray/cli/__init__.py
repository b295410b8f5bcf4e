"""The command line: parsing and printing.

`main.py` declares each command and its options, and the file of the same name carries it out. Heavy imports wait inside
the commands, so that `tss --help` is quick.
"""
