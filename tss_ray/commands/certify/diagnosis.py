"""What a run's rows say of the next step: what limits the run, and what its classifier needs once it is deployed."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.certificates.result import NO_CLEAN_MAJORITY, NO_MAJORITY, NOT_THE_THREAT, OUT_OF_VOTES, TOO_LITTLE_NOISE

_FEW_MORE_ABSTENTIONS = 0.01  # than with the most votes that were tried

_REASON = pc.coalesce(pc.field("reason"), "")

# It is shown that no budget would certify these rows.
NEVER_CERTIFIABLE = (pc.field("verdict") == "refuted") | _REASON.isin([NO_MAJORITY.reason, NO_CLEAN_MAJORITY.reason])


def limited_by(table: pa.Table) -> dict[str, int]:
    """Each refuted or undecided image under the first cause that fits. Without a label, the model is taken as right."""
    columns = ["verdict", "reason", "label", "prediction", "plain_prediction", "win_rate", "samples"]
    left = table.select(columns).filter(pc.field("verdict").isin(["refuted", "undecided"]))
    wanted = pc.coalesce(pc.field("label"), pc.field("plain_prediction"))
    wrong = pc.coalesce(pc.field("prediction") != wanted, True) | pc.ends_with(_REASON, NOT_THE_THREAT)
    too_few_votes = (OUT_OF_VOTES.reason == _REASON) | pc.starts_with(_REASON, TOO_LITTLE_NOISE.reason)
    causes = {
        "model": wrong & (pc.field("plain_prediction") != wanted),
        "noise": wrong & (pc.field("samples") > 0),
        "threat": NEVER_CERTIFIABLE | (pc.field("win_rate") <= 0.5),
        "margin": ~too_few_votes,
    }
    counts = {}
    for cause, fits in causes.items():
        rest = left.filter(~pc.coalesce(fits, False))
        counts[cause], left = len(left) - len(rest), rest
    return counts | {"budget": len(left)}


def deployment_needs(table: pa.Table) -> dict[str, Any] | None:
    """The fewest votes that answer nearly all the clean images that more votes do, with their time and abstentions."""
    rows = table.select(["clean_votes", "samples", "seconds"]).drop_null()
    taken, samples, seconds = (column.to_numpy() for column in rows.columns)
    if not len(choices := np.unique(taken[taken > 0])):
        return None
    abstaining = np.array([np.mean((taken == 0) | (taken > votes)) for votes in choices])
    first = int(np.argmax(abstaining <= abstaining[-1] + _FEW_MORE_ABSTENTIONS))
    votes = int(choices[first])
    return {
        "votes": votes,
        "abstaining": float(abstaining[first]),
        "seconds": float(votes * seconds.sum() / samples.sum()),
    }
