"""Run the `gpu` tests and `tss bench` on this checkout, without Ray, and write one file: runs/gpu-check.json.

python benchmarks/gpu_check.py [JOB.yaml] [KEY.SUB=VALUE]... [options of tss bench]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import torch

ROOT = Path(__file__).resolve().parents[1]
RESULTS = Path("runs/gpu-check.json")
GPU_TEST = re.compile(r"mark\.gpu|each_device")
MAX_TEST_PROCESSES = 6  # each holds a CUDA context


def run_module(*arguments: object) -> int:
    """Runs a module from the checkout, so that a host that has the dependencies needs no install."""
    paths = [ROOT, ROOT / "kernels", ROOT / "dashboards", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], env=environment).returncode


def run_tests(report: Path) -> dict:
    # Only files that have such tests: some of the others import Ray or a browser.
    files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if GPU_TEST.search(path.read_text("utf-8"))]
    processes = min(os.cpu_count() or 1, MAX_TEST_PROCESSES)
    status = run_module("pytest", "-q", "--tb=short", "-m", "gpu", "-n", processes, f"--junitxml={report}", *files)
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    not_passed = {
        f"{case.get('classname')}::{case.get('name')}": f"{outcome.tag}: {outcome.get('message')}"
        for case in cases
        for outcome in case
        if outcome.tag in ("failure", "error", "skipped")
    }
    return {"status": status, "passed": len(cases) - len(not_passed), "not_passed": not_passed}


def run_bench(report: Path, arguments: list[str]) -> dict:
    parts = ("--part", "kernels", "--part", "certificates", "--part", "free-votes")
    status = run_module("tss_ray", "bench", *arguments, *parts, "--device", "cuda", "--output", report)
    return {"status": status} | (json.loads(report.read_text("utf-8")) if report.exists() else {})


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(f"Error: torch {torch.__version__} finds no CUDA device")
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        tests = run_tests(Path(folder, "tests.xml"))
        bench = run_bench(Path(folder, "bench.json"), sys.argv[1:])
    results = {"seconds": round(time.monotonic() - started), "tests": tests, "bench": bench}
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps(results, indent=2) + "\n", "utf-8")
    print(f"{tests['passed']} tests passed and {len(tests['not_passed'])} did not. The results are in {RESULTS}")
    return int(bool(tests["status"] or tests["not_passed"] or bench["status"]))


if __name__ == "__main__":
    sys.exit(main())
