"""The smoothed classifier's answer on one image, or an abstention."""

import numpy as np

from tss_ray.sampling.votes import Voter, votes_at
from tss_ray.stats.confidence import significant_top_class

FIRST_LOOK = 16  # votes
PREDICTION_VOTES = 256


async def predict(voter: Voter, alpha: float, most: int = PREDICTION_VOTES) -> tuple[int | None, np.ndarray]:
    """The answer, which is wrong with probability at most alpha, and each class's votes.

    It looks after 16, 64, … votes, and at last after `most`. The looks share alpha equally.
    """
    most = min(most, voter.remaining)
    looks = [4**power for power in range(2, 16) if 4**power < most] + [most]
    counts = np.zeros(1, dtype=np.int64)  # by class; it broadcasts to their number
    for votes in looks:
        tally = await votes_at(voter, {}, votes - int(counts.sum()), label=0)
        counts = counts + tally.classes
        answer = significant_top_class(counts, alpha / len(looks))
        if answer is not None:
            break
    return answer, counts
