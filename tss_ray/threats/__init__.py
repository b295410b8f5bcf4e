"""What an attacker may do, how the classifier is smoothed against it, and what must then be shown."""
