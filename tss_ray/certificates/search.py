"""Looking for a witness against a resolvable threat. Only `Challenger` can confirm one, so this is free to guess."""

import itertools
import math

import numpy as np
import torch

from tss_ray.certificates.result import Finding
from tss_ray.certificates.votes import ModelVoter, Voter, pick
from tss_ray.certificates.witness import Challenger
from tss_ray.errors import InputError
from tss_ray.threats.base import Points
from tss_ray.threats.threat import Threat

SEARCH_VOTES = 5000  # what a search and its challenge can use
_ASCENT_STEPS, _ASCENT_COPIES = 8, 16


def find_witness(voter: Voter, challenger: Challenger, threat: Threat, label: int) -> Finding | None:
    points = _grid(threat)
    if threat.l2 and isinstance(voter, ModelVoter):
        start, _ = _weakest(voter, points, label)
        points = _with_perturbation(voter, start, threat.l2, label)
    point, win_rate = _weakest(voter, points, label)
    return challenger.challenge(point).finding if win_rate < 0.55 else None


def _grid(threat: Threat) -> Points:
    """The corners of the set, and points between them where there are few keys."""
    levels = {1: 9, 2: 5}.get(len(threat.keys), 2)
    axes: dict[str, np.ndarray] = {}
    for key in threat.keys:
        if key == "translation":
            turns = np.linspace(0, 2 * math.pi, 2 * max(levels - 1, 4), endpoint=False)
            rim = (threat.translation or 0) * np.column_stack([np.sin(turns), np.cos(turns)])
            axes[key] = np.unique(np.trunc([(0, 0), *rim]) + 0.0, axis=0)
        else:
            low, high = (0.0, 0.0) if key == "l2" else getattr(threat, key)
            axes[key] = np.unique(np.linspace(low, high, levels))
    return dict(zip(axes, map(np.array, zip(*itertools.product(*axes.values()), strict=True)), strict=True))


def _weakest(voter: Voter, points: Points, label: int) -> tuple[Points, float]:
    """Successive halving: the point with the lowest win rate, and that rate."""
    alive = np.arange(len(next(iter(points.values()))))
    wins, votes, each = np.zeros(len(alive)), 0, 8
    while len(alive) * each <= voter.remaining // 2:
        wins += voter.take({key: points[key][alive] for key in points}, np.full(len(alive), each), label).wins
        votes += each
        kept = np.argsort(wins, kind="stable")[: math.ceil(len(alive) / 2)]
        alive, wins, each = alive[kept], wins[kept], min(2 * each, 64)
        if len(alive) == 1 or wins[0] > 0.9 * votes:
            break
    return pick(points, int(alive[0])), float(wins[0] / votes) if votes else 0.0


def _with_perturbation(voter: ModelVoter, start: Points, norm: float, label: int) -> Points:
    """Projected gradient ascent on the smoothed margin. A model without gradients leaves the point as it is."""
    if voter.remaining < 2 * _ASCENT_STEPS * _ASCENT_COPIES:
        return start
    image = voter.smoothing.attack(voter.image[None], start)
    change = torch.zeros_like(image)
    for _ in range(_ASCENT_STEPS):
        voter.samples += _ASCENT_COPIES
        noisy = voter.smoothing.add_noise(image + change, _ASCENT_COPIES, voter.stream)
        slope = _margin_slope(voter, noisy, label)
        if slope is None:
            break
        change -= slope / slope.norm() * norm / 2
        change *= min(1.0, 0.999 * norm / max(float(change.norm()), 1e-30))
    if not change.any():
        return start
    # Rounded towards zero, so that it is short as text and stays inside the ball.
    digits = 10.0 ** (3 - math.floor(math.log10(float(change.abs().max()))))
    return {**start, "l2": np.trunc(change.cpu().double().numpy() * digits) / digits}


def _margin_slope(voter: ModelVoter, noisy: torch.Tensor, label: int) -> torch.Tensor | None:
    try:
        with torch.enable_grad():
            inputs = noisy.clone().requires_grad_()
            logits = voter.classifier.logits(inputs).float()
            rivals = logits.index_fill(1, torch.tensor([label], device=logits.device), -math.inf).amax(dim=1)
            slope = torch.autograd.grad((logits[:, label] - rivals).sum(), inputs)[0].sum(dim=0, keepdim=True)
    except (InputError, RuntimeError):
        return None
    return slope if 0 < slope.norm() < math.inf else None
