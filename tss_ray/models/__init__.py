"""Loading and checking the classifiers that users bring."""

from tss_ray.models.architectures import build_architecture
from tss_ray.models.load import load_model
from tss_ray.models.loaded import InputForm, LoadedModel
from tss_ray.models.probe import probe_model
from tss_ray.models.spec import ModelSpec
from tss_ray.models.trained import ModelCard, read_card

__all__ = [
    "InputForm",
    "LoadedModel",
    "ModelCard",
    "ModelSpec",
    "build_architecture",
    "load_model",
    "probe_model",
    "read_card",
]
