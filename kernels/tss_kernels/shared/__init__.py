"""Code that several operations use. Each folder has the three forms that a folder in `ops/` has.

Numba's disk cache notices changes to a kernel's own file only. After editing a `cpu.py` here, delete the
`__pycache__` folders under `ops/`.
"""
