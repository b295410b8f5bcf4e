"""The versions that a result may depend on."""

import platform
from importlib import metadata

_PACKAGES = ("tss-ray", "torch", "torchvision", "triton", "numba", "numpy", "scipy", "pyarrow", "pillow", "ray", "timm")


def package_versions() -> dict[str, str | None]:
    return {"python": platform.python_version()} | {name: _version(name) for name in _PACKAGES}


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
