"""A guard for the memory that the driver uses before a run, in the noise search and in the pilot."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tss_ray.errors import InputError
from tss_ray.models.devices import is_out_of_memory
from tss_ray.runs.execution.task import Plan
from tss_ray.smoothers import SMOOTHERS
from tss_ray.system.memory import BYTES_A_BLURRED_VALUE, check_memory
from tss_ray.transformations.rotation import disk_mask


@contextmanager
def guarded_memory(plan: Plan, device: str) -> Iterator[None]:
    """Refuses images that do not fit, and afterwards frees the GPU memory, which a worker on that card would lack.

    The block must leave no reference to the model's copy on the device.
    """
    shape = plan.worker_config.shape or ()
    blurs = any("blur" in (*smoother.threat.keys, *smoother.noise.keys) for smoother in plan.job.smoothers)
    if device == "cpu" and blurs:
        check_memory(shape, "the image to blur", BYTES_A_BLURRED_VALUE)
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or is_out_of_memory(error)):
            raise
        raise InputError(
            f"the memory of {device} ran out on an image of {shape[1]} × {shape[2]} pixels; set a smaller data.resize"
        ) from None
    if device != "cpu":
        _free_gpu_memory()


def _free_gpu_memory() -> None:
    for smoother in SMOOTHERS.values():
        smoother.clear_caches()
    disk_mask.cache_clear()
    gc.collect()  # modules and coroutines hold tensors in reference cycles
    torch.cuda.empty_cache()
