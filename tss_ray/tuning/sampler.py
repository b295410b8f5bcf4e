"""Optuna's suggestions. Its study is rebuilt from the stored trials each time, so a resumed search forgets nothing."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from tss_ray.runs.rows import Row
from tss_ray.tuning.rows import FINISHED, RUNNING, STOPPED_EARLY, TOO_SMALL

if TYPE_CHECKING:
    from tss_ray.tuning.space import Point, Space

_RANDOM_TRIALS = 5
_ASKS = 32


def suggestions(space: "Space", trials: Collection[Row], seed: int) -> Iterator["Point"]:
    """TPE's, best first, then random ones in case all of those have been tried."""
    state = int(np.random.SeedSequence([seed, len(trials)]).generate_state(1)[0])
    domain = _domain(space)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=state)
        study = optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
    study.add_trials([_recalled(space, domain, trial) for trial in trials])
    for ask in range(2 * _ASKS):
        if ask == _ASKS:
            study.sampler = optuna.samplers.RandomSampler(state)
        asked = study.ask(domain)
        study.tell(asked, state=TrialState.FAIL)  # so that it has no weight in the next
        yield _point(space, asked.params)


def _domain(space: "Space") -> dict[str, BaseDistribution]:
    """Listed scales are known to Optuna by their rank, so that it sees which are neighbours."""
    domain: dict[str, BaseDistribution] = {}
    for key, levels in space.levels.items():
        domain[f"{key}.distribution"] = CategoricalDistribution(space.distributions[key])
        ranged = space.ranges.get(key)
        domain[key] = (
            FloatDistribution(ranged.low, ranged.high, log=True)
            if ranged and ranged.low and ranged.high
            else IntDistribution(0, len(levels) - 1)
        )
    return domain


def _point(space: "Space", params: dict[str, Any]) -> "Point":
    return {
        key: (
            params[f"{key}.distribution"],
            space.ranges[key].rounded(params[key]) if key in space.ranges else levels[params[key]],
        )
        for key, levels in space.levels.items()
    }


def _recalled(space: "Space", domain: dict[str, BaseDistribution], trial: Row) -> FrozenTrial:
    params: dict[str, Any] = {}
    for key, (distribution, scale) in space.point_of(trial["noise"]).items():
        offered = space.distributions[key]
        params[f"{key}.distribution"] = distribution if distribution in offered else offered[0]
        params[key] = scale if key in space.ranges else space.levels[key].index(scale)
    share = trial["certified_accuracy"] or 0.0
    outcomes: dict[str, dict[str, Any]] = {
        # Votes are worth less than one image, so they only break ties, as they do for the winner.
        FINISHED: {"value": share - np.log1p(trial["votes"]) / (100 * max(trial["images"], 1))},
        STOPPED_EARLY: {"state": TrialState.PRUNED, "intermediate_values": {trial["images"]: share}},
        TOO_SMALL: {"state": TrialState.PRUNED},
        RUNNING: {"state": TrialState.RUNNING},
    }
    return create_trial(params=params, distributions=domain, **outcomes.get(trial["state"], {"state": TrialState.FAIL}))
