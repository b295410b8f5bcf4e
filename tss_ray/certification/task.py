"""The task of `tss certify`."""

import math
from typing import Any

from tss_ray.certification.pilot import fly
from tss_ray.certification.rows import SCHEMA
from tss_ray.certification.worker import Worker
from tss_ray.jobs.job import Job
from tss_ray.models.classifier import usual_batch
from tss_ray.runs.plan import Assignment, Plan
from tss_ray.runs.task import Pilot, Task
from tss_ray.storage import Place

_USUAL_ROUND = 512  # votes


class Certification(Task):
    kind = "certify"
    schema = SCHEMA

    def folder(self, job: Job) -> Place:
        return job.out

    def settings(self, job: Job) -> dict[str, Any]:
        return {key: getattr(job, key) for key in ("method", "max_samples", "radius", "anchors", "steps")}

    def pilot(self, plan: Plan) -> Pilot:
        return fly(plan)

    def worker(self, assignment: Assignment, device: str) -> Worker:
        worker = Worker(assignment, device, shared=self.images_at_once(assignment, device != "cpu") > 1)
        worker.compile_if_asked()
        return worker

    def images_at_once(self, assignment: Assignment, on_gpu: bool) -> int:
        if assignment.job.images_at_once or not (on_gpu and assignment.shape):
            return assignment.job.images_at_once or 1
        return max(usual_batch(math.prod(assignment.shape), on_gpu) // _USUAL_ROUND, 1)
