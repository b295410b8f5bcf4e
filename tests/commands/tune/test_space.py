import json

import pytest

from tss_ray.commands.tune.space import NoiseSpace
from tss_ray.config.job_file import read_job
from tss_ray.errors import InputError


def space_of(tune, threat=None, noise=None, seed=0):
    job = {"model": "m.safetensors", "data": "mnist", "tune": tune, "seed": seed}
    job = read_job(job | {"threat": threat or {"rotation": 30}, "noise": noise or {"pixel": 0.2}})
    return NoiseSpace(job, job.tune)


def search(space, score=lambda noise: 0.5):
    trials = []
    while noise := space.propose(trials):
        share = score(json.loads(noise))
        trials.append({"noise": noise, "state": "finished", "certified_accuracy": share, "images": 100, "votes": 1})
    return [json.loads(trial["noise"]) for trial in trials]


def test_a_grid_tries_each_level_once_nearest_to_the_jobs_own_first():
    tried = search(space_of({"noise": {"pixel": [0.8, 0.05, 0.25, "1e-1", 0.25]}}))
    assert [each["pixel"] for each in tried][:2] == [0.25, 0.1]
    assert sorted(each["pixel"] for each in tried) == [0.05, 0.1, 0.25, 0.8]


def test_a_range_in_a_grid_is_spaced_in_equal_ratios():
    tried = search(space_of({"noise": {"pixel": {"low": 0.1, "high": 0.8, "count": 4}}}))
    assert sorted(each["pixel"] for each in tried) == [0.1, 0.2, 0.4, 0.8]


@pytest.mark.parametrize("method", ["grid", "optuna"])
def test_distributions_are_crossed_with_scales_and_other_noise_is_kept(method):
    choices = {"distribution": ["laplace", "uniform"], "scale": [0.3, 0.6]}
    space = space_of(
        {"noise": {"brightness": choices}, "search": method}, {"brightness": 0.2}, {"brightness": 1, "pixel": 0.1}
    )
    tried = search(space)
    assert sorted(tuple(each["brightness"].values()) for each in tried) == [
        ("laplace", 0.3),
        ("laplace", 0.6),
        ("uniform", 0.3),
        ("uniform", 0.6),
    ]
    assert {each["pixel"] for each in tried} == {0.1}


def test_a_distribution_or_scale_that_is_not_searched_is_the_jobs_own():
    own = {"blur": {"distribution": "uniform", "scale": 9}}
    assert search(space_of({"noise": {"blur": 5}}, {"blur": 4}, own)) == [
        {"blur": {"distribution": "uniform", "scale": 5}}
    ]
    tried = search(space_of({"noise": {"blur": {"distribution": "exponential"}}}, {"blur": 4}, own))
    assert tried == [{"blur": {"distribution": "exponential", "scale": 9}}]


def test_optuna_closes_in_on_the_best_noise_and_is_seeded():
    def tried(seed, peak):
        space = space_of({"noise": {"pixel": {"low": 0.01, "high": 10}}, "search": "optuna", "trials": 25}, seed=seed)
        return [
            each["pixel"] for each in search(space, lambda noise: min(noise["pixel"] / peak, peak / noise["pixel"]))
        ]

    for peak in (0.04, 2.5):
        levels = tried(0, peak)
        assert len(set(levels)) == 25
        assert sum(peak / 2 < level < peak * 2 for level in levels[-10:]) >= 6  # by chance, two
    assert levels == tried(0, peak) != tried(1, peak)


def test_optuna_ends_when_a_narrow_range_is_used_up():
    tried = search(space_of({"noise": {"pixel": {"low": 0.1, "high": 0.102}}, "search": "optuna"}))
    assert sorted(each["pixel"] for each in tried) == [0.1, 0.101, 0.102]


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"noise": [0.1, 0.2]}, "as in {pixel:"),
        ({"noise": {"pixle": [0.1]}}, "did you mean pixel"),
        ({"noise": {"pixel": []}}, "tune.noise.pixel"),
        ({"noise": {"pixel": [0.1, 0]}}, "tune.noise.pixel"),
        ({"noise": {"pixel": {"low": 0.5, "high": 0.1}}}, "low the smaller"),
        ({"noise": {"pixel": {"low": 0.1, "high": 0.5, "scale": [1]}}}, "not both"),
        ({"noise": {"pixel": [0.1]}, "trials": 4}, "trials belongs to search: optuna"),
        ({"noise": {"pixel": {"distribution": "laplace"}}}, "always Gaussian"),
        ({"noise": {"brightness": {"distribution": "gaussian"}}}, "needs a scale"),
        ({"noise": {"brightness": {"distribution": "cauchy", "scale": 1}}}, "tune.noise.brightness.distribution"),
        ({"noise": {"blur": [1]}}, "tune.noise.blur: threat.rotation has a certificate under pixel"),
        ({"noise": {key: {"low": 0.01, "high": 9, "count": 200} for key in ("pixel", "brightness")}}, "combinations"),
    ],
)
def test_a_mistake_is_named(tune, message):
    with pytest.raises(InputError, match=message):
        space_of(tune)
