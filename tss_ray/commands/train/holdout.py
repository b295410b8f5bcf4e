"""The images that are kept out of training, to validate on."""

import numpy as np

from tss_ray.errors import InputError


def holdout_indexes(count: int, holdout: int) -> list[int]:
    """Chooses `holdout` of the indexes below `count`, in a shuffled order. A larger holdout starts with a smaller one.

    Model files rely on this choice, so it is SplitMix64's mixing written out: NumPy's generators may change.
    """
    if not 0 <= holdout < count:
        raise InputError(f"train.holdout: {holdout:,} must be below the {count:,} images of the training source")
    keys = (np.arange(count, dtype=np.uint64) + np.uint64(count)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys)[:holdout].tolist()
