"""The smoothed classifier's answer on one image, or an abstention."""

import numpy as np

from tss_ray.certificates.votes import Voter, votes_at
from tss_ray.stats.confidence import clear_leader
from tss_ray.stats.spread import Counts


def predict(voter: Voter, alpha: float, most: int) -> tuple[int | None, Counts]:
    """The answer and its votes. Looks at 16, 64, 256, … votes share alpha, so it is wrong at most that often."""
    most = min(most, voter.remaining)
    looks = [*(size for power in range(2, 16) if (size := 4**power) < most), most]
    counts = np.zeros(1, dtype=np.int64)
    for size in looks:
        counts = counts + votes_at(voter, {}, size - int(counts.sum()), label=0).classes
        if (leader := clear_leader(counts, alpha / len(looks))) is not None:
            break
    return leader, counts
