"""Time and the driver's peak memory for 1,000 and 10,000 MNIST images against brightness.

tss train jobs/mnist-rotation.yaml
python benchmarks/scale.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

JOB = Path(__file__).parents[1] / "jobs" / "mnist-rotation.yaml"
BRIGHTNESS = ["threat={brightness: 0.1}", "noise={brightness: 0.2}", "data.every=1"]


def measure(images: int) -> tuple[float, float]:
    """Seconds for the whole command, and the driver's peak resident MiB."""
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "tss_ray",
            "certify",
            str(JOB),
            *BRIGHTNESS,
            f"data.limit={images}",
            f"out={out}",
        ]
        started, peak = time.monotonic(), 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as driver:
            while driver.poll() is None:
                peak = max(peak, driver.memory_info().rss)
                time.sleep(0.1)
        if driver.returncode:
            raise SystemExit(f"the run of {images} images failed")
        return time.monotonic() - started, peak / 2**20


if __name__ == "__main__":
    (short, small), (long, large) = measure(1000), measure(10_000)
    print(f"1,000 images: {short:.0f} s, {small:.0f} MiB; 10,000: {long:.0f} s, {large:.0f} MiB")
    print(f"ratios: time {long / short:.1f}, memory {large / small:.2f}")
