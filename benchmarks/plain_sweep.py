"""Count the images of a run that its plain model gets right on a dense grid over the threat.

python benchmarks/plain_sweep.py OUT [VALUES ...]     (how many values each key takes: one number, or one for each key)
"""

import itertools
import statistics
import sys

import numpy as np
import torch

import tss_ray as tss
from tss_ray.commands.certify.task import Certification
from tss_ray.config.job_file import read_job
from tss_ray.models.denoiser import without_denoiser
from tss_ray.runs.execution.plan import prepare
from tss_ray.sampling.votes import size_of
from tss_ray.smoothers import Smoother, VoteSites
from tss_ray.smoothers.camera import CameraSmoother
from tss_ray.system.process import tune_process
from tss_ray.threats.noise import Draws
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points

BATCH = 4


class NoNoise(Draws):
    """Every Gaussian draw is 0."""

    def pixels(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape)

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.float64)

    def uniform(self, *shape: int) -> torch.Tensor:
        raise ValueError("the camera's noises are all Gaussian")


def batches_of_points(threat: Threat, counts: list[int]) -> list[Points]:
    """The grid in a shuffled order, so that an image which fails somewhere is soon found out."""
    counts = np.broadcast_to(counts, len(threat.keys)).tolist()
    axes = [threat.domains[key].grid(threat[key], count) for key, count in zip(threat.keys, counts, strict=True)]
    points = list(itertools.product(*axes))
    np.random.default_rng(0).shuffle(points)
    batches = [points[start : start + BATCH] for start in range(0, len(points), BATCH)]
    return [dict(zip(threat.keys, map(np.array, zip(*batch, strict=True)), strict=True)) for batch in batches]


def plain_inputs(smoother: Smoother, image: torch.Tensor, points: Points) -> torch.Tensor:
    """The camera's view is taken at each pose directly. That saves a spline warp, and differs from it by aliasing."""
    sites = VoteSites.on(image, points, np.ones(size_of(points), dtype=int))
    if isinstance(smoother, CameraSmoother):
        return smoother.vote_inputs(sites._replace(anchors=smoother.anchors_at(points)), NoNoise())
    return smoother.plain_inputs(sites)


@torch.inference_mode()
def main(out: str, *values: str) -> None:
    run = tss.load(out)
    plan = prepare(read_job(run.manifest["job"]), Certification())
    smoother = plan.job.smoother
    model = without_denoiser(plan.model.module)
    batches = batches_of_points(smoother.threat, [int(count) for count in values or [9]])
    points = sum(map(size_of, batches))

    right = set()
    for index, label in plan.labels.items():
        image = plan.source.read(index, plan.form)
        if all((model(plain_inputs(smoother, image, batch)).argmax(dim=1) == label).all() for batch in batches):
            right.add(index)

    certified = {row["index"]: row["samples"] for row in run.table.to_pylist() if row["verdict"] == "certified"}
    print(f"Of {len(plan.labels)} images, the plain model is right at all {points} points on {len(right)}.")
    if certified:
        print(f"{len(certified)} are certified, in a median of {statistics.median(certified.values()):.0f} votes.")
        print(f"{len(right & certified.keys())} are both.")


if __name__ == "__main__":
    tune_process()
    main(*sys.argv[1:])
