"""A job from its file to its stored rows. Nothing here needs Ray."""
