"""Bets, confidence bounds and Neyman–Pearson thresholds. Nothing here knows about images or networks."""
