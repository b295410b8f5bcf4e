"""Rebuilding the classifier that a stored run certified."""

from typing import Any

from tss_ray.certificates.smoothed import SmoothedClassifier
from tss_ray.errors import InputError
from tss_ray.models import ModelSpec, load_model
from tss_ray.models.classifier import at_precision


def smoothed_classifier(manifest: dict[str, Any], **sampling: Any) -> SmoothedClassifier:
    job = manifest["job"]
    model = load_model(ModelSpec.parse(job["model"], "model"))
    if model.digest != manifest["fingerprint"]["model"]:
        raise InputError(
            f"{job['model']['source']} or its weights changed since this run, so its certificates do not apply"
        )
    return SmoothedClassifier(at_precision(model.module, job["precision"]), job["threat"], job["noise"], **sampling)
