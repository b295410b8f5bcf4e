"""The machine and the process that a command runs in: memory, environment variables and installed versions."""
