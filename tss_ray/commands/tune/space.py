"""Which noise to try next."""

import itertools
import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from tss_ray.commands.tune.sampler import Axis, Point, suggestions
from tss_ray.config.job import Job
from tss_ray.config.tune_section import MAX_TRIALS, TuneSpec
from tss_ray.errors import InputError
from tss_ray.runs.rows import Row
from tss_ray.smoothers import smoother_for
from tss_ray.threats.noise import Noise

OPTUNA_TRIALS = 16


class NoiseSpace:
    """The job's own noise supplies whatever `tune.noise` leaves out. A noise is named by its JSON."""

    def __init__(self, job: Job, spec: TuneSpec) -> None:
        self._job, self.spec = job, spec
        self._own = {key: noise_parts(value) for key, value in job.noise.model_dump(exclude_none=True).items()}
        self._axes: dict[str, Axis] = {}
        for key, choices in spec.noise.items():
            distribution, scale = self._own.get(key, (None, None))
            if not (levels := choices.levels or ([scale] if scale else [])):
                raise InputError(f"tune.noise.{key} needs a scale, as noise.{key} gives none")
            ranged = choices if spec.search == "optuna" and choices.low and not choices.count else None
            self._axes[key] = Axis(list(dict.fromkeys(choices.distribution or [distribution])), levels, ranged)
        self._size = math.prod(len(axis.distributions) * len(axis.levels) for axis in self._axes.values())
        if spec.search == "grid" and self._size > MAX_TRIALS:
            raise InputError(f"tune.noise has {self._size:,} combinations, over {MAX_TRIALS:,}; use search: optuna")
        ends = {key: replace(axis, levels=[axis.levels[0], axis.levels[-1]]) for key, axis in self._axes.items()}
        for point in _points(ends):
            self.noise_at(point)  # a noise that has no certificate is refused now, not hours into the study

    @property
    def planned(self) -> int:
        if self.spec.search == "grid":
            return self._size
        unlimited = any(axis.range for axis in self._axes.values())
        return min(self.spec.trials or OPTUNA_TRIALS, MAX_TRIALS if unlimited else self._size)

    def propose(self, trials: Collection[Row]) -> str | None:
        """A noise that none of `trials` has, or None when the search is over."""
        if len(trials) >= self.planned:
            return None
        tried = {trial["noise"] for trial in trials}
        if self.spec.search == "grid":
            return next((noise for noise in self._grid if noise not in tried), None)
        placed = [(self.point_of(trial["noise"]), trial) for trial in trials]
        points = itertools.chain(suggestions(self._axes, placed, self._job.seed), _points(self._axes))
        return next((noise for noise in map(self.noise_at, points) if noise not in tried), None)

    def noise_at(self, point: Point) -> str:
        keys = {
            key: {"distribution": distribution, "scale": scale} if distribution else scale
            for key, (distribution, scale) in {**self._own, **point}.items()
        }
        noise = Noise.parse(keys, "tune.noise")
        try:
            for job in self._job.members().values():
                smoother_for(job.threat, noise).check_certifiable()
        except InputError as error:
            raise InputError(f"tune.{error}") from None
        return noise.model_dump_json(exclude_none=True)

    def point_of(self, noise: str) -> Point:
        return {key: noise_parts(value) for key, value in json.loads(noise).items() if key in self._axes}

    @cached_property
    def _grid(self) -> list[str]:
        """Nearest to the job's own noise first: ASHA can only stop a trial that comes after a better one."""

        def distance(point: Point) -> float:
            return sum(abs(math.log(point[key][1] / self._own[key][1])) for key in point if key in self._own)

        return [self.noise_at(point) for point in sorted(_points(self._axes), key=distance)]


def _points(axes: Mapping[str, Axis]) -> Iterator[Point]:
    pairs = [itertools.product(axis.distributions, axis.levels) for axis in axes.values()]
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*pairs))


def noise_in_words(noise: Mapping[str, Any]) -> str:
    parts = {key: noise_parts(value) for key, value in noise.items()}
    return ", ".join(f"{key} {scale:g}" + (f" ({kind})" if kind else "") for key, (kind, scale) in parts.items())


def noise_parts(value: Any) -> tuple[str | None, float]:
    return (value["distribution"], value["scale"]) if isinstance(value, Mapping) else (None, value)
