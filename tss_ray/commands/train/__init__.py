"""Training a model for a job's threat and noise (docs/training.md). It needs no Ray."""

from tss_ray.commands.train.driver import train, trained_model, training_data
from tss_ray.commands.train.holdout import holdout_indexes

__all__ = ["holdout_indexes", "train", "trained_model", "training_data"]
