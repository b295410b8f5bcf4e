"""Count the images of a run that its plain model gets right on a dense grid over the threat.

python benchmarks/plain_sweep.py OUT [VALUES_A_KEY]
"""

import sys

import torch

import tss_ray as tss
from tss_ray.certificates.witness_search import grid
from tss_ray.commands.certify.task import Certification
from tss_ray.config.job_file import read_job
from tss_ray.models.denoiser import without_denoiser
from tss_ray.runs.execution.plan import prepare


def main(out: str, values: str = "9") -> None:
    run = tss.load(out)
    job = read_job(run.manifest["job"])
    plan = prepare(job, Certification())
    points = grid(job.threat, levels=int(values))
    model = without_denoiser(plan.model.module)
    right = 0
    for index, label in plan.labels.items():
        attacked = job.smoother.threat.apply(plan.source.read(index, plan.form)[None], points)
        with torch.inference_mode():
            if all((model(batch).argmax(dim=1) == label).all() for batch in attacked.split(8)):
                right += 1
    print(f"{right} right at all {len(attacked)} points, {run.summary['certified']} certified, of {len(run.indexes)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
