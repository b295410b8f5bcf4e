"""Empirical robustness: the attacks of Li et al. (2021), accuracy under corruptions, and a check on certificates."""
