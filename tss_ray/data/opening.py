"""Chooses the reader for a `data:` section."""

from pathlib import Path

from tss_ray.data.mnist import IDX_SETS, open_idx_set, open_mnist_5k
from tss_ray.data.source import Source
from tss_ray.data.spec import DataSpec, default_root
from tss_ray.errors import InputError


def open_source(spec: DataSpec) -> Source:
    """List the images of `spec`, downloading a named set that is missing."""
    spec = spec.resolved(Path.cwd())
    if spec.source == "mnist-5k":
        return open_mnist_5k(spec)
    if spec.source in IDX_SETS:
        return open_idx_set(spec, spec.root or default_root())
    raise InputError(f"data.source: {spec.source} is not one of mnist, mnist-5k, fashion-mnist")
