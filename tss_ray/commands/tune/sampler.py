"""Optuna's suggestions. Its study is rebuilt from the stored trials each time, so a resumed search forgets nothing."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from tss_ray.commands.tune.rows import FINISHED, RUNNING, STOPPED_EARLY, TOO_SMALL
from tss_ray.config.tune_section import Choices
from tss_ray.runs.rows import Row

_RANDOM_TRIALS = 5
_ASKS = 32
_LOG_VOTES_AN_IMAGE = 100  # so votes are worth less than one image, and only break ties, as they do for the winner

Point = Mapping[str, tuple[str | None, float]]  # for each key that is searched, a distribution and a scale


@dataclass(frozen=True)
class Axis:
    """What one key of the noise may be."""

    distributions: list[str | None]
    levels: list[float]
    range: Choices | None  # where any scale between the levels may be tried too


def suggestions(axes: Mapping[str, Axis], trials: Collection[tuple[Point, Row]], seed: int) -> Iterator[Point]:
    """TPE's, best first, then random ones in case all of those have been tried."""
    state = int(np.random.SeedSequence([seed, len(trials)]).generate_state(1)[0])
    domain = _domain(axes)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=state)
        study = optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
    study.add_trials([_recalled(axes, domain, point, trial) for point, trial in trials])
    for ask in range(2 * _ASKS):
        if ask == _ASKS:
            study.sampler = optuna.samplers.RandomSampler(state)
        asked = study.ask(domain)
        study.tell(asked, state=TrialState.FAIL)  # so that it has no weight in the next
        yield _point(axes, asked.params)


def _domain(axes: Mapping[str, Axis]) -> dict[str, BaseDistribution]:
    """Listed scales are known to Optuna by their rank, so that it sees which are neighbours."""
    domain: dict[str, BaseDistribution] = {}
    for key, axis in axes.items():
        domain[f"{key}.distribution"] = CategoricalDistribution(axis.distributions)
        domain[key] = (
            FloatDistribution(axis.range.low, axis.range.high, log=True)
            if axis.range and axis.range.low and axis.range.high
            else IntDistribution(0, len(axis.levels) - 1)
        )
    return domain


def _point(axes: Mapping[str, Axis], params: dict[str, Any]) -> Point:
    return {
        key: (
            params[f"{key}.distribution"],
            axis.range.rounded(params[key]) if axis.range else axis.levels[params[key]],
        )
        for key, axis in axes.items()
    }


def _recalled(axes: Mapping[str, Axis], domain: dict[str, BaseDistribution], point: Point, trial: Row) -> FrozenTrial:
    params: dict[str, Any] = {}
    for key, (distribution, scale) in point.items():
        axis = axes[key]
        params[f"{key}.distribution"] = distribution if distribution in axis.distributions else axis.distributions[0]
        params[key] = scale if axis.range else axis.levels.index(scale)
    share = trial["certified_accuracy"] or 0.0
    outcomes: dict[str, dict[str, Any]] = {
        FINISHED: {"value": share - np.log1p(trial["votes"]) / (_LOG_VOTES_AN_IMAGE * max(trial["images"], 1))},
        STOPPED_EARLY: {"state": TrialState.PRUNED, "intermediate_values": {trial["images"]: share}},
        TOO_SMALL: {"state": TrialState.PRUNED},
        RUNNING: {"state": TrialState.RUNNING},
    }
    return create_trial(params=params, distributions=domain, **outcomes.get(trial["state"], {"state": TrialState.FAIL}))
