"""Time and the driver's peak memory on Ray, for 20,000 and 200,000 of the images of `tss bench --part free-model`.

python benchmarks/scale.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tss_ray.bench.free_model import write_job


def measure(images: int) -> tuple[float, float]:
    """Returns the seconds for the whole command, and the driver's peak resident MiB."""
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.yaml")
        job.write_text(json.dumps(write_job(Path(folder), images)))
        started = time.monotonic()
        peak = 0
        with psutil.Popen([sys.executable, "-m", "tss_ray", "certify", job], stdout=subprocess.DEVNULL) as driver:
            while driver.poll() is None:
                peak = max(peak, driver.memory_info().rss)
                time.sleep(0.1)
        if driver.returncode:
            raise SystemExit(f"the run of {images} images failed")
        return time.monotonic() - started, peak / 2**20


if __name__ == "__main__":
    short, small = measure(20_000)
    long, large = measure(200_000)
    print(f"20,000 images: {short:.0f} s, {small:.0f} MiB; 200,000: {long:.0f} s, {large:.0f} MiB")
    print(f"ratios: time {long / short:.1f}, memory {large / small:.2f}")
