"""A hung image, a damaged manifest, and nowhere to write."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tss_ray as tss
from support.jobs import write_job
from tss_ray.runs.execution import slow_images
from tss_ray.runs.execution.engine import Observer

QUICK = {"batch_size": 64, "channels_last": True}
HANG = """
        while len(images) == 1 and shade.mean() > 0.5 and os.environ.get("HANG") and os.path.exists({out!r}):
            time.sleep(0.02)
"""
READ_ONLY = 'for each in "$0" "$HOME"; do mount --bind "$each" "$each" && mount -o remount,bind,ro "$each"; done; "$@"'


def test_an_image_that_hangs_is_named(tmp_path, monkeypatch):
    class Releasing(Observer, list):
        def warn(self, text):
            self.append(text)
            if "1/001.png (image 1) has been at work" in text:
                del os.environ["HANG"]

    monkeypatch.setenv("HANG", "1")
    monkeypatch.setattr(slow_images, "_LEAST_SECONDS", 0.3)
    job = write_job(tmp_path, 2, HANG.format(out=str(tmp_path / "out" / "run.json")), images_at_once=1, **QUICK)
    assert tss.run(job, observer=(heard := Releasing())).summary["certified"] == 2 and "1/001.png" in heard[-1]


@pytest.mark.parametrize("damage", [b"", b'{"format": 1', b"{}"])
@pytest.mark.slow
def test_a_damaged_manifest_strands_no_row(tmp_path, caplog, damage):
    job = write_job(tmp_path, 4, **QUICK)
    before = tss.run(job, ["data.limit=2"]).table
    (tmp_path / "out" / "run.json").write_bytes(damage)
    assert tss.load(tmp_path / "out").table == before and "its spare copy is used" in caplog.text
    assert tss.run(job).table[:2] == before and b"finished" in (tmp_path / "out" / "run.json").read_bytes()


def test_a_read_only_install_with_a_read_only_home(tmp_path):
    if subprocess.run(["sh", "-c", "unshare -rm true"]).returncode:
        pytest.skip("cannot make a mount namespace here")
    script = "from tss_ray.stats.evidence import min_votes_to_clear; print(round(min_votes_to_clear(0.5, 0.001)))"
    command = ["unshare", "-rm", "sh", "-c", READ_ONLY, Path(tss.__file__).parent, sys.executable, "-c", script]
    done = subprocess.run(
        command, env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)}, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("10\n", "")
