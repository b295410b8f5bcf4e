"""The task of `tss certify`."""

from typing import Any

from tss_ray.runs.job import Job
from tss_ray.runs.pilot import fly
from tss_ray.runs.plan import Assignment, Plan
from tss_ray.runs.task import Pilot, Task
from tss_ray.runs.worker import Worker
from tss_ray.storage import Place


class Certification(Task):
    kind = "certify"

    def folder(self, job: Job) -> Place:
        return job.out

    def settings(self, job: Job) -> dict[str, Any]:
        return {key: getattr(job, key) for key in ("method", "max_samples", "radius", "anchors", "steps")}

    def pilot(self, plan: Plan) -> Pilot:
        return fly(plan)

    def worker(self, assignment: Assignment, device: str) -> Worker:
        return Worker(assignment, device)
