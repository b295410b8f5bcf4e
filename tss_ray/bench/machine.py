"""What a benchmark ran on, and how soon the command answers there."""

import contextlib
import platform
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import torch

from tss_kernels import backend_for
from tss_ray.bench.figures import Figure, timed
from tss_ray.runs.execution.placement import core_count


def hardware(device: torch.device) -> dict[str, Any]:
    return {
        "cpu": _cpu_name(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": core_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "system": f"{platform.system()} {platform.machine()}",
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "kernels": backend_for(device),
    }


def start_up(repeats: int) -> Iterator[Figure]:
    def print_help() -> None:
        subprocess.run([sys.executable, "-m", "tss_ray", "--help"], check=True, capture_output=True)

    yield Figure("tss --help", "s", [timed(print_help, torch.device("cpu"))[0] for _ in range(repeats)])


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
