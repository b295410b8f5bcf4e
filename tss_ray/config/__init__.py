"""The job file, and all its sections."""
