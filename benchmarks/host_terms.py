"""The terms of the cluster page's cost model, for photos at 224 × 224 against ±30° when every vote wins.

python benchmarks/host_terms.py DATA [IMAGES]     (any `data.source`)
"""

import statistics
import sys
import time
from pathlib import Path

import torch

from tss_ray.bench.certificates import AlwaysRight
from tss_ray.bench.free_votes import planned
from tss_ray.certificates.certifier import Certifier
from tss_ray.certificates.options import Options
from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.steered.orbit import Orbit
from tss_ray.data import DataSpec, open_source
from tss_ray.models import InputForm
from tss_ray.models.classifier import Classifier
from tss_ray.smoothers import parse_smoother
from tss_ray.system.process import tune_process

NOISES = {"pooled": {"pixel": 0.5}, "steered": {"rotation": 8, "pixel": 0.15, "band": 0.19}}
geometry = [0.0]  # seconds in what a GPU would do


def counted(function):
    def call(*arguments):
        started = time.process_time()
        result = function(*arguments)
        geometry[0] += time.process_time() - started
        return result

    return call


def main(data: str, images: str = "5") -> None:
    tune_process()
    torch.set_num_threads(1)
    Cells.of = staticmethod(counted(Cells.of))
    Orbit.__init__, Orbit.means, Orbit.distances = map(counted, (Orbit.__init__, Orbit.means, Orbit.distances))
    source, form = open_source(DataSpec(source=data).resolved(Path.cwd())), InputForm(3, (224, 224), 256, "bilinear")
    for name, noise in NOISES.items():
        classifier, terms = Classifier(AlwaysRight(), "cpu"), []
        classifier.classes = 2
        certifier = Certifier(classifier, parse_smoother({"rotation": 30}, noise), Options())
        for index in range(int(images) + 1):
            started, geometry[0] = time.process_time(), 0.0
            image = source.read(index, form)
            decoded = time.process_time()
            votes = planned(certifier, image)[0].samples
            terms.append((votes, decoded - started, time.process_time() - decoded - geometry[0], geometry[0]))
        votes, *seconds = map(statistics.mean, zip(*terms[1:], strict=True))  # the first warms up
        print(f"{name}: {votes:,.0f} votes; decoding, planning, geometry (s):", *map("{:.3f}".format, seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
