"""Which noise to try next."""

import itertools
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from tss_ray.commands.tune.sampler import Axis, NoisePoint, suggestions
from tss_ray.config.job import Job
from tss_ray.config.tune_section import MAX_TRIALS, Choices, TuneSpec
from tss_ray.errors import InputError
from tss_ray.runs.rows import Row
from tss_ray.smoothers import smoother_for
from tss_ray.threats.noise import Noise

OPTUNA_TRIALS = 16


class NoiseSpace:
    """The noises that a study may try, each named by its JSON. The job's noise supplies what `tune.noise` omits."""

    def __init__(self, job: Job, spec: TuneSpec) -> None:
        self._job = job
        self.spec = spec
        self._job_noise = {key: noise_parts(value) for key, value in job.noise.model_dump(exclude_none=True).items()}
        self._axes = {key: self._axis(key, choices) for key, choices in spec.noise.items()}
        self._size = math.prod(len(axis.distributions) * len(axis.scales) for axis in self._axes.values())
        if spec.search == "grid" and self._size > MAX_TRIALS:
            raise InputError(f"tune.noise has {self._size:,} combinations, over {MAX_TRIALS:,}; use search: optuna")
        ends = {key: replace(axis, scales=[axis.scales[0], axis.scales[-1]]) for key, axis in self._axes.items()}
        for point in _all_points(ends):
            self.noise_at(point)  # a noise that has no certificate is refused now, not hours into the study

    @property
    def planned(self) -> int:
        """The number of trials that the search intends."""
        if self.spec.search == "grid":
            return self._size
        is_continuous = any(axis.range for axis in self._axes.values())
        return min(self.spec.trials or OPTUNA_TRIALS, MAX_TRIALS if is_continuous else self._size)

    def propose(self, trials: Collection[Row]) -> str | None:
        """Returns a noise that none of `trials` has, or None when the search is over."""
        if len(trials) >= self.planned:
            return None
        noises: Iterable[str]
        if self.spec.search == "grid":
            noises = self._grid
        else:
            history = [(self.point_of(trial["noise"]), trial) for trial in trials]
            points = itertools.chain(suggestions(self._axes, history, self._job.seed), _all_points(self._axes))
            noises = map(self.noise_at, points)
        tried = {trial["noise"] for trial in trials}
        return next((noise for noise in noises if noise not in tried), None)

    def noise_at(self, point: NoisePoint) -> str:
        """Returns the JSON of the noise at a point. InputError if that cannot certify the job."""
        settings = {
            key: {"distribution": distribution, "scale": scale} if distribution else scale
            for key, (distribution, scale) in {**self._job_noise, **point}.items()
        }
        noise = Noise.parse(settings, "tune.noise")
        try:
            for member in self._job.members().values():
                smoother_for(member.threat, noise).check_certifiable()
        except InputError as error:
            raise InputError(f"tune.{error}") from None
        return noise.model_dump_json(exclude_none=True)

    def point_of(self, noise: str) -> NoisePoint:
        return {key: noise_parts(value) for key, value in json.loads(noise).items() if key in self._axes}

    def _axis(self, key: str, choices: Choices) -> Axis:
        job_distribution, job_scale = self._job_noise.get(key, (None, None))
        scales = choices.levels
        if not scales:
            if not job_scale:
                raise InputError(f"tune.noise.{key} needs a scale, as noise.{key} gives none")
            scales = [job_scale]
        distributions = list(dict.fromkeys(choices.distribution or [job_distribution]))
        is_continuous = self.spec.search == "optuna" and choices.low and not choices.count
        return Axis(distributions, scales, choices if is_continuous else None)

    @cached_property
    def _grid(self) -> list[str]:
        """Every noise, nearest to the job's first, since ASHA can only stop a trial that comes after a better one."""
        job_scales = {key: scale for key, (_, scale) in self._job_noise.items() if not isinstance(scale, list)}

        def distance(point: NoisePoint) -> float:
            return sum(abs(math.log(scale / job_scales[key])) for key, (_, scale) in point.items() if key in job_scales)

        return [self.noise_at(point) for point in sorted(_all_points(self._axes), key=distance)]


def _all_points(axes: Mapping[str, Axis]) -> Iterator[NoisePoint]:
    choices = [itertools.product(axis.distributions, axis.scales) for axis in axes.values()]
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*choices))


def noise_in_words(noise: Mapping[str, Any]) -> str:
    phrases = []
    for key, value in noise.items():
        distribution, scale = noise_parts(value)
        number = " × ".join(map(str, scale)) if isinstance(scale, list) else f"{scale:g}"
        phrases.append(f"{key} {number} ({distribution})" if distribution else f"{key} {number}")
    return ", ".join(phrases)


def noise_parts(value: Any) -> tuple[str | None, Any]:
    """Splits one key of `noise` into its distribution, if it names one, and its scale or a setting's value."""
    return (value["distribution"], value["scale"]) if isinstance(value, Mapping) else (None, value)
