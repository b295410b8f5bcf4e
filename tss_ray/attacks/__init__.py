"""Empirical robustness: the attacks of Li et al. (2021), accuracy under corruptions, and a check on certificates."""

from tss_ray.attacks.task import attack

__all__ = ["attack"]
