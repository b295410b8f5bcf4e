"""The certificates, which turn votes into a verdict. Each asks a `Voter` for them, and never waits for a device.

`method.py` is their interface, `registry.py` chooses one, and `certifier.py` takes an image through it. Each one's
`prove` states its theorem. `one_anchor.py` is the simplest to read first.
"""
