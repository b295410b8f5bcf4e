"""What the pilot's few images suggest is wrong with a job."""

import contextlib
import math
from typing import NamedTuple

import torch
from scipy.special import bdtr

from tss_ray.errors import InputError
from tss_ray.runs.execution.local_engine import pilot_device
from tss_ray.runs.execution.task import Plan
from tss_ray.runs.execution.worker import one_torch_thread

LEAST_IMAGES = 8
_KEPT = 0.8  # of the clean accuracy; a noise that leaves no more is too strong for the model
_DIM = 0.25  # what 14 bits reach in a 16-bit file
_MOST_IMAGES = 64  # that are tried with their channels in the other order
_SIGNIFICANCE = 0.05


class Observation(NamedTuple):
    label: int | None
    plain: int  # the model's answer on the clean image
    noisy: int  # and under the noise
    brightest: float


def scores(seen: list[Observation]) -> dict[str, int]:
    return {
        "labelled_images": sum(each.label is not None for each in seen),
        "plain_right": sum(each.plain == each.label for each in seen),
        "noisy_right": sum(each.noisy == each.label for each in seen),
    }


def advice(plan: Plan, seen: list[Observation]) -> list[str]:
    threat = plan.job.threat
    found = [text for key, each in threat.transformations.items() if (text := each.warning(threat[key]))]
    if len(seen) < LEAST_IMAGES:
        return found
    if (brightest := max(each.brightest for each in seen)) <= _DIM:
        found.append(
            f"The images use little of their range: the brightest pixel of {len(seen)} is {brightest:.3g}. "
            "If they hold a camera's 10, 12 or 14 bits in 16-bit files, set data.bit_depth."
        )
    if len({each.plain for each in seen}) == 1 and all(each.label is None for each in seen):
        found.append(
            f"All {len(seen)} images that were tried get class {seen[0].plain}, and would be certified as that. "
            "Unless that is right, check their range, model.mean, model.std and model.output."
        )
    return found + (_on_shifted_labels(plan, seen) or _on_channel_order(plan, seen) or _on_accuracy(seen, plan.classes))


def _on_shifted_labels(plan: Plan, seen: list[Observation]) -> list[str]:
    pairs = [(each.label, each.plain) for each in seen if each.label is not None]
    labels = {label for label, _ in pairs}
    if len(pairs) < LEAST_IMAGES or len(labels) < 2:
        return []
    offset = plan.job.data.label_offset or 0
    under = sum(plain == label - 1 for label, plain in pairs)
    if under > len(pairs) / 2 and min(labels) > 0:
        return [
            f"The model's answer is one under the label on {under} of {len(pairs)} images. "
            f"The labels seem to count from 1; set data.label_offset={offset - 1}."
        ]
    over = sum(plain == label + 1 for label, plain in pairs)
    if over > len(pairs) / 2 and max(labels) + 1 < plan.classes:
        return [
            f"The model's answer is one over the label on {over} of {len(pairs)} images. "
            f"Its output 0 seems to be a background class; set data.label_offset={offset + 1}."
        ]
    return []


def _on_channel_order(plan: Plan, seen: list[Observation]) -> list[str]:
    """A network with red and blue swapped is often still far above chance, so the other order is tried."""
    if plan.form.channels != 3 or all(each.label in (None, each.plain) for each in seen):
        return []
    right = _right_in_both_orders(plan, min(_MOST_IMAGES, 4 * len(seen)))  # about the pilot's own forward passes
    gained = right.count((False, True))
    lost = right.count((True, False))
    if gained <= lost or bdtr(lost, gained + lost, 0.5) > _SIGNIFICANCE:  # the sign test
        return []
    before = sum(as_it_is for as_it_is, _ in right)
    other = "rgb" if plan.model.channel_order == "bgr" else "bgr"
    return [
        f"The model is right on {before} of {len(right)} clean images, but on {before + gained - lost} with red and "
        f"blue swapped. It seems to take its channels in that order; set model.channel_order={other}."
    ]


def _right_in_both_orders(plan: Plan, most: int) -> list[tuple[bool, bool]]:
    """For labelled images from across the set: whether the plain model is right as they are, and when swapped."""
    worker_config = plan.worker_config
    classifier = worker_config.classifier(pilot_device(worker_config.job), plan.model).plain
    labelled = [index for index, label in plan.labels.items() if label is not None]
    right = []
    with one_torch_thread(), classifier.evaluating():
        for index in labelled[:: math.ceil(len(labelled) / most)]:
            with contextlib.suppress(InputError):  # that image's own row reports it
                image = worker_config.source.read(index, worker_config.form)
                both = torch.stack([image, image.flip(0)]).to(classifier.device)
                as_it_is, swapped = classifier.logits(both).argmax(dim=1).tolist()
                right.append((as_it_is == plan.labels[index], swapped == plan.labels[index]))
    return right


def _on_accuracy(seen: list[Observation], classes: int) -> list[str]:
    images, plain, noisy = scores(seen).values()
    if images < LEAST_IMAGES:
        return []
    chance = 1 / classes
    if max(plain, noisy) / images <= chance + 0.2 * (1 - chance):
        return [
            f"The model is right on only {plain} of {images} clean images, which is near chance. The likely causes are "
            "a wrong normalisation (model.mean, model.std) or class order (model.classes)."
        ]
    if noisy <= _KEPT * plain and plain - noisy >= 3:
        return [
            f"The model is right on {plain} of {images} clean images but on only {noisy} under this noise, so "
            "few will be certified. Train it, or a denoiser before it, on the noise with `tss train`, or find a "
            "gentler one with `noise: auto`."
        ]
    return []
