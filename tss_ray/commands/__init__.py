"""The work of each command, in a folder of its name. Each folder's `__init__.py` says where to start reading."""
