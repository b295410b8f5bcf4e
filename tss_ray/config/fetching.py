"""Models whose files are on S3."""

from typing import Any

from tss_ray.errors import InputError
from tss_ray.models import ModelSpec
from tss_ray.storage import as_place, local_copy


def fetched(model: ModelSpec) -> ModelSpec:
    """The same model, from copies on this machine."""
    copies: dict[str, Any] = {"denoiser": model.denoiser and fetched(model.denoiser)}
    for key in ("source", "weights", "classes"):
        address = getattr(model, key)
        if not (isinstance(address, str) and address.startswith("s3://")):
            continue
        if key == "source" and model.origin.kind == "python":
            raise InputError(f"model.source: {address} is code, which is not run from S3; tss submit uploads your copy")
        try:
            copies[key] = str(local_copy(as_place(address)))
        except FileNotFoundError:
            hint = "; run `tss train` to make it" if key == "source" and address.endswith(".safetensors") else ""
            raise InputError(f"model.{key}: {address} does not exist{hint}") from None
    return model.model_copy(update=copies)
