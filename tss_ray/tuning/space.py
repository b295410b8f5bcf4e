"""Which noise to try next."""

import itertools
import json
import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from tss_ray.errors import InputError
from tss_ray.jobs.job import Job
from tss_ray.jobs.tune_section import MAX_TRIALS, TuneSpec
from tss_ray.runs.rows import Row
from tss_ray.threats.noise import Noise
from tss_ray.threats.smoothing import Smoothing

OPTUNA_TRIALS = 16

Point = Mapping[str, tuple[str | None, float]]  # for each key that is searched, a distribution and a scale


class Space:
    """The job's own noise supplies whatever `tune.noise` leaves out. A noise is named by its JSON."""

    def __init__(self, job: Job, spec: TuneSpec) -> None:
        self._job, self.spec = job, spec
        self._own = {key: _parts(value) for key, value in job.noise.model_dump(exclude_none=True).items()}
        self.distributions: dict[str, list[str | None]] = {}
        self.levels: dict[str, list[float]] = {}
        for key, choices in spec.noise.items():
            distribution, scale = self._own.get(key, (None, None))
            self.distributions[key] = list(dict.fromkeys(choices.distribution or [distribution]))
            self.levels[key] = choices.levels or ([scale] if scale else [])
            if not self.levels[key]:
                raise InputError(f"tune.noise.{key} needs a scale, as noise.{key} gives none")
        self.ranges = {
            key: choices
            for key, choices in spec.noise.items()
            if spec.search == "optuna" and choices.low and not choices.count
        }
        self._size = math.prod(len(self.distributions[key]) * len(self.levels[key]) for key in spec.noise)
        if spec.search == "grid" and self._size > MAX_TRIALS:
            raise InputError(f"tune.noise has {self._size:,} combinations, over {MAX_TRIALS:,}; use search: optuna")
        for point in self._points({key: [levels[0], levels[-1]] for key, levels in self.levels.items()}):
            self.noise_at(point)  # a noise that has no certificate is refused now, not hours into the study

    @property
    def planned(self) -> int:
        if self.spec.search == "grid":
            return self._size
        return min(self.spec.trials or OPTUNA_TRIALS, MAX_TRIALS if self.ranges else self._size)

    def propose(self, trials: Collection[Row]) -> str | None:
        """A noise that none of `trials` has, or None when the search is over."""
        if len(trials) >= self.planned:
            return None
        tried = {trial["noise"] for trial in trials}
        if self.spec.search == "grid":
            return next((noise for noise in self._grid if noise not in tried), None)
        from tss_ray.tuning.sampler import suggestions

        points = itertools.chain(suggestions(self, trials, self._job.seed), self._points(self.levels))
        return next((noise for noise in map(self.noise_at, points) if noise not in tried), None)

    def noise_at(self, point: Point) -> str:
        keys = {
            key: {"distribution": distribution, "scale": scale} if distribution else scale
            for key, (distribution, scale) in {**self._own, **point}.items()
        }
        noise = Noise.parse(keys, "tune.noise")
        try:
            Smoothing(self._job.threat, noise)
        except InputError as error:
            raise InputError(f"tune.{error}") from None
        return noise.model_dump_json(exclude_none=True)

    def point_of(self, noise: str) -> Point:
        return {key: _parts(value) for key, value in json.loads(noise).items() if key in self.levels}

    @cached_property
    def _grid(self) -> list[str]:
        """Nearest to the job's own noise first: ASHA can only stop a trial that comes after a better one."""

        def distance(point: Point) -> float:
            return sum(abs(math.log(point[key][1] / self._own[key][1])) for key in point if key in self._own)

        return [self.noise_at(point) for point in sorted(self._points(self.levels), key=distance)]

    def _points(self, levels: Mapping[str, list[float]]) -> Iterator[Point]:
        axes = [itertools.product(self.distributions[key], levels[key]) for key in levels]
        return (dict(zip(levels, values, strict=True)) for values in itertools.product(*axes))


def noise_in_words(noise: Mapping[str, Any]) -> str:
    parts = {key: _parts(value) for key, value in noise.items()}
    return ", ".join(f"{key} {scale:g}" + (f" ({kind})" if kind else "") for key, (kind, scale) in parts.items())


def _parts(value: Any) -> tuple[str | None, float]:
    return (value["distribution"], value["scale"]) if isinstance(value, Mapping) else (None, value)
