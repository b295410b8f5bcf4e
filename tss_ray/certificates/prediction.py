"""The smoothed classifier's answer on one image, or an abstention."""

import numpy as np

from tss_ray.sampling.votes import Voter, votes_at
from tss_ray.stats.confidence import significant_top_class

FIRST_LOOK, PREDICTION_VOTES = 16, 256


async def predict(voter: Voter, alpha: float, most: int = PREDICTION_VOTES) -> tuple[int | None, np.ndarray]:
    """The answer, wrong at most alpha of the time, and each class's votes. Looks at 16, 64, … votes share alpha."""
    most = min(most, voter.remaining)
    looks = [*(size for power in range(2, 16) if (size := 4**power) < most), most]
    counts = np.zeros(1, dtype=np.int64)
    for size in looks:
        counts = counts + (await votes_at(voter, {}, size - int(counts.sum()), label=0)).classes
        if (answer := significant_top_class(counts, alpha / len(looks))) is not None:
            break
    return answer, counts
