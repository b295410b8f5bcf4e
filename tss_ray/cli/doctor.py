"""`tss doctor`: what is installed, what will run, and whether it computes the right numbers."""

import numpy as np
import torch

from tss_kernels import backend_for, selfcheck
from tss_ray.cli.terminal import Terminal
from tss_ray.errors import one_line
from tss_ray.files import cache_folder
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.execution.local_engine import core_count
from tss_ray.system.versions import package_versions


def examine() -> int:
    """Returns the exit status."""
    lines = [(name, version or "not installed") for name, version in package_versions().items()]
    lines.append(("cache", str(cache_folder())))
    devices = {"cpu": f"{core_count()} core(s)"}
    cards = torch.cuda.device_count()  # it also counts those whose driver is too old
    problem = cuda_problem() if cards else None
    if not problem:
        devices |= {f"cuda:{n}": torch.cuda.get_device_name(n) for n in range(cards)}
    checks = {device: _check(device) for device in devices}
    for device, name in devices.items():
        lines.append((device, f"{name}; {backend_for(torch.device(device))} kernels"))
        lines += [(f"  {kernel}", f"{'ok' if good else 'FAILED'}: {text}") for kernel, good, text in checks[device]]
    if problem:
        advice = f"This torch needs a driver and a card that support CUDA {torch.version.cuda}; see nvidia-smi"
        lines.append(("cuda", f"FAILED: {cards} card(s) found, but {problem}. {advice}"))
    elif not cards:
        lines.append(("cuda", "no device, so the Triton kernels will not run"))
    Terminal().table(lines)
    return int(bool(problem) or not all(good for results in checks.values() for _, good, _ in results))


def _check(device: str) -> list[tuple[str, bool, str]]:
    try:
        found = [
            selfcheck.deviations(backend_for(torch.device(device)), device, is_rotation)
            for is_rotation in (True, False)
        ]
    except Exception as error:
        return [("kernels", False, one_line(error))]
    worst = {kernel: np.max([each[kernel] for each in found if kernel in each]) for kernel in selfcheck.TOLERANCES}
    return [
        (kernel, bool(worst[kernel] <= limit), f"{worst[kernel]:.1e} from the reference")
        for kernel, limit in selfcheck.TOLERANCES.items()
    ]
