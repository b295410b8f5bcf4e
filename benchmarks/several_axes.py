"""What several axes under pixel noise cost when every vote wins: votes for each square σ of the true area.

python benchmarks/several_axes.py DATA SIDE SIGMA [IMAGES]     (any `data.source`; rotation ±10° with scaling ±10%)
"""

import statistics
import sys
from pathlib import Path

import numpy as np
import torch

import tss_ray as tss
from tss_ray.bench.certificates import AlwaysRight
from tss_ray.data import DataSpec, open_source
from tss_ray.models import InputForm

THREAT = {"rotation": 10, "scaling": 0.1}
POINTS = 400
NUDGE = 1e-7  # the step of the finite differences


def true_area(image: torch.Tensor) -> float:
    """Returns the mean of √det of the derivatives' Gram matrix at random points, over a square of side 2."""
    points = np.random.default_rng(0).uniform(-1, 1, (POINTS, 2))

    def at(places: np.ndarray) -> torch.Tensor:
        values = {"rotation": THREAT["rotation"] * places[:, 0], "scaling": 1 + THREAT["scaling"] * places[:, 1]}
        return tss.transform(image.double().expand(POINTS, -1, -1, -1), geometry="affine", **values).flatten(1)

    slopes = torch.stack([(at(points + NUDGE * axis) - at(points)) / NUDGE for axis in np.eye(2)], dim=1)
    return 4 * float((slopes @ slopes.mT).det().sqrt().mean())


def main(data: str, side: str, sigma: str, images: str = "10") -> None:
    source = open_source(DataSpec(source=data).resolved(Path.cwd()))
    costs = []
    for index in range(int(images)):
        image = source.read(index, InputForm(size=(int(side), int(side))))
        votes = tss.certify(AlwaysRight(), image, 0, THREAT, {"pixel": float(sigma)}).samples
        area = true_area(image) / float(sigma) ** 2
        costs.append(votes / area)
        print(f"{votes:,} votes for {area:,.0f} square σ: {costs[-1]:.2f}")
    print(f"median: {statistics.median(costs):.2f} votes a square σ")


if __name__ == "__main__":
    main(*sys.argv[1:])
