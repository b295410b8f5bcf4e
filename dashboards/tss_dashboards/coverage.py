"""What a certificate leaves out. It stands wherever the guarantee does."""

from typing import Any

_PADDINGS = {"wrap": "wrap around", "reflect": "mirror the border", "black": "leave a black border"}


def is_smoothed(job: dict[str, Any]) -> bool:
    return job["threat"].get("padding", "wrap") == "wrap"


def is_exact(job: dict[str, Any]) -> bool:
    """Under `max_samples` it depends on each image's size, which is not stored; the bound of alpha holds either way."""
    only_shifts = job["threat"].keys() - {"padding"} == job.get("noise", {}).keys() == {"translation"}
    return not is_smoothed(job) or (only_shifts and job["method"] == "auto" and not job.get("max_samples"))


def limits(job: dict[str, Any], preprocessing: dict[str, Any] | None = None) -> list[str]:
    threat, sentences = job["threat"], []
    if "rotation" in threat:
        sentences.append(
            "Rotation is bilinear, and the classifier sees only the inscribed disk. Nearest-neighbour rotation "
            "(torchvision's default) and bicubic rotation are not covered."
        )
    if "scaling" in threat:
        sentences.append(
            "Scaling is bilinear, without antialiasing, and a row or column is either whole or black. Shrinking that "
            "blends the border, as torchvision's does, is not covered."
        )
    if "blur" in threat:
        border = "wraps around" if "translation" in threat else "is mirrored"
        sentences.append(f"Blur is an ideal Gaussian filter, and the border {border}. Other kernels are not covered.")
    if "translation" in threat:
        sentences.append(
            f"Shifts are whole pixels, and {_PADDINGS[threat.get('padding', 'wrap')]}. Other paddings and parts of a "
            "pixel are not covered."
            if threat["translation"] >= 1
            else "No shift is covered by the verdicts, since shifts are whole pixels."
        )
    if "contrast" in threat:
        sentences.append("Contrast scales pixels about black, not about their mean.")
    beyond = ", beyond what fits in the ℓ₂ norm" if threat.get("l2") else ""
    sentences.append(f"Clipping the changed image to [0, 1] and rounding it to 8 bits are not covered{beyond}.")
    if steps := _steps(preprocessing or {}):
        sentences.append(f"Changes apply after the image is {steps}; changes to the original are not covered.")
    if not is_exact(job):
        sentences.append("The deployed classifier samples its votes, so it may abstain on a certified image.")
    return sentences


def _steps(form: dict[str, Any]) -> str:
    resize, size = form.get("resize"), form.get("size")
    steps = [f"resized to a shorter side of {resize}"] if resize else []
    if size:
        steps.append(f"{'cropped' if resize else 'resized and cropped'} to {size[0]} by {size[1]}")
    return " and ".join(steps)
