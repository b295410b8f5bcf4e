"""Loading and checking the classifiers that users bring."""

from tss_ray.models.architectures import build_architecture
from tss_ray.models.load import load_model
from tss_ray.models.loaded import InputForm, LoadedModel
from tss_ray.models.probe import probe_model
from tss_ray.models.spec import ModelSpec

__all__ = ["InputForm", "LoadedModel", "ModelSpec", "build_architecture", "load_model", "probe_model"]
