"""When two stored runs are about one classifier. Resuming, attacks and reports must agree on that."""

CLASSIFIER = ("model", "preprocessing", "noise", "precision", "plugins")  # keys of a run's fingerprint
BEHAVIOUR_TOLERANCE = 0.01  # of the largest value; machines round differently, most of all at 8 or 16 bits
