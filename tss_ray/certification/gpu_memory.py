"""Giving back the GPU memory that the driver used before a run, which a worker on the same card would lack."""

import gc

import torch

from tss_ray.threats.rings import rings_for
from tss_ray.transformations.rotation import disk_mask


def release_gpu_memory(device: str) -> None:
    """Call it once nothing refers to the model's copy on that device. The process keeps its CUDA context."""
    if device == "cpu":
        return
    rings_for.cache_clear()
    disk_mask.cache_clear()
    gc.collect()  # modules and coroutines hold tensors in reference cycles
    torch.cuda.empty_cache()
