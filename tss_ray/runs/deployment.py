"""Rebuilding the classifier that a stored run certified."""

from typing import Any

import torch

from tss_ray.certificates.smoothed import SmoothedClassifier
from tss_ray.errors import InputError
from tss_ray.models import ModelSpec, load_model


def smoothed_classifier(manifest: dict[str, Any], **sampling: Any) -> SmoothedClassifier:
    job = manifest["job"]
    model = load_model(ModelSpec.parse(job["model"], "model"))
    if model.digest != manifest["fingerprint"]["model"]:
        raise InputError(
            f"{job['model']['source']} or its weights changed since this run, so its certificates do not apply"
        )
    module = model.module if job["precision"] == "float32" else model.module.to(getattr(torch, job["precision"]))
    return SmoothedClassifier(module, job["threat"], job["noise"], **sampling)
