"""Two findings from a run's rows: what limited the run, and how many votes its classifier needs when deployed."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.certificates.result import NO_CLEAN_MAJORITY, NO_MAJORITY, NOT_THE_THREAT, OUT_OF_VOTES, TOO_LITTLE_NOISE

_EXTRA_ABSTENTIONS = 0.01  # the share of images that fewer votes may leave unanswered, beyond what the most votes do

_REASON = pc.coalesce(pc.field("reason"), "")

# The rows for which it is shown that no budget would certify them.
NEVER_CERTIFIABLE = (pc.field("verdict") == "refuted") | _REASON.isin([NO_MAJORITY.reason, NO_CLEAN_MAJORITY.reason])


def limited_by(table: pa.Table) -> dict[str, int]:
    """Counts each refuted or undecided image under the first cause that fits it.

    An image without a label is taken to be what the plain model says.
    """
    columns = ["verdict", "reason", "label", "prediction", "plain_prediction", "win_rate", "samples"]
    unexplained = table.select(columns).filter(pc.field("verdict").isin(["refuted", "undecided"]))
    true_class = pc.coalesce(pc.field("label"), pc.field("plain_prediction"))
    wrong = pc.coalesce(pc.field("prediction") != true_class, True) | pc.ends_with(_REASON, NOT_THE_THREAT)
    too_few_votes = (OUT_OF_VOTES.reason == _REASON) | pc.starts_with(_REASON, TOO_LITTLE_NOISE.reason)
    causes = {
        "model": wrong & (pc.field("plain_prediction") != true_class),
        "noise": wrong & (pc.field("samples") > 0),
        "threat": NEVER_CERTIFIABLE | (pc.field("win_rate") <= 0.5),
        "margin": ~too_few_votes,
    }
    counts = {}
    for cause, fits in causes.items():
        others = unexplained.filter(~pc.coalesce(fits, False))
        counts[cause] = len(unexplained) - len(others)
        unexplained = others
    return counts | {"budget": len(unexplained)}


def deployment_needs(table: pa.Table) -> dict[str, Any] | None:
    """Finds the fewest votes that answer nearly all the clean images that more votes do.

    Returns them with the share of images that abstain at that number, and with their time.
    """
    rows = table.select(["clean_votes", "samples", "seconds"]).drop_null()
    needed = rows["clean_votes"].to_numpy()  # 0 for an image that never got an answer
    choices = np.unique(needed[needed > 0])
    if not len(choices):
        return None
    abstaining = np.array([np.mean((needed == 0) | (needed > votes)) for votes in choices])
    first = int(np.argmax(abstaining <= abstaining[-1] + _EXTRA_ABSTENTIONS))
    votes = int(choices[first])
    return {
        "votes": votes,
        "abstaining": float(abstaining[first]),
        "seconds": float(votes * rows["seconds"].to_numpy().sum() / rows["samples"].to_numpy().sum()),
    }
