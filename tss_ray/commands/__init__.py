"""Each command's own work, rows and summary."""
