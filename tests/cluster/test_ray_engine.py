import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tss_ray as tss
from support.jobs import results, run_tss, start_tss, stored_indexes, wait_until, write_job
from support.watching import live_report

# In an actor: wait while `hold` exists once the images are light, die on a white image, and lose the device once.
HAZARDS = """
        if "RAY_RAYLET_PID" in os.environ:
            if shade.max() == 1:
                os._exit(1)
            import contextlib
            with contextlib.suppress(FileNotFoundError):
                os.remove({folder!r} + ("/fault" if shade.max() < 0.5 else "/not yet"))
                torch.cpu.synchronize = torch.stack = lambda *_, **__: torch.ones(2).view(3)
            while shade.mean() > 0.5 and os.path.exists({folder!r} + "/hold"):
                open({folder!r} + f"/actor-{{os.getpid()}}", "w").close()
                time.sleep(0.05)
"""


@pytest.mark.ray
@pytest.mark.slow
def test_ray_gives_the_local_rows_and_touches_nothing_but_loopback(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("cannot make a network namespace here")
    job, home, report = write_job(tmp_path, images_at_once=3), tmp_path / "home", tmp_path / "report.json"
    home.mkdir()
    command = ["unshare", "-rn", sys.executable, Path(__file__).with_name("watch_network.py"), job, report]
    (temporary := tmp_path / ("long" * 15)).mkdir()
    settings = {"HOME": str(home), "TMPDIR": str(temporary)}
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and ".cc:" not in done.stderr, done.stderr  # no line of Ray's core
    seen = json.loads(report.read_text())
    assert seen["control"] > 0 and seen["outside"] == 0 and not seen["restarted"]
    assert any(note.startswith("Using the CPU, though Ray counts a GPU") for note in seen["notes"])
    assert seen["listeners"] and set(seen["listeners"]) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert any(note.startswith("Ray dashboard: http://127.0.0.1:") for note in seen["notes"])
    assert not list(home.iterdir())
    assert results(tss.load(tmp_path / "out")) == results(tss.run(job, ["images_at_once=1", f"out={tmp_path}/local"]))


@pytest.fixture
def report(tmp_path):
    with live_report(tmp_path / "out") as served:
        yield served


@pytest.mark.ray
@pytest.mark.slow
def test_a_killed_actor_a_failed_device_and_a_deadly_image_cost_one_error_row_in_the_live_report(tmp_path, report):
    settings = {"engine": "ray", "workers": 2, "images_at_once": 2, "require": {"certified_accuracy": 0.9}}
    job = write_job(tmp_path, images=12, extra=HAZARDS.format(folder=str(tmp_path)), **settings)
    Image.new("L", (10, 10), 255).save(tmp_path / "images" / "1" / "white.png")
    out, hold = tmp_path / "out", tmp_path / "hold"
    hold.touch()
    (tmp_path / "fault").touch()

    report.wait_for("Following the runs", "No run has begun")
    process = start_tss("certify", job)
    wait_until(lambda: any(tmp_path.glob("actor-*")), process)
    text = report.wait_for("Following the runs", "still running", "of 13 images unfinished", "Requirement not settled")
    assert "Requirement not met" not in text
    os.kill(int(next(tmp_path.glob("actor-*")).name.removeprefix("actor-")), signal.SIGKILL)
    hold.unlink()
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 1 and "Traceback" not in output and "logging.cc" not in output, output

    text = report.wait_for("Finished", "certified 12 (92.3%)", "error 1 (7.7%)", "Requirement met")
    assert "Unfinished." not in text
    assert not (tmp_path / "fault").exists()
    *rows, deadly = results(tss.load(out))
    assert (deadly["name"], deadly["label"], deadly["verdict"]) == ("1/white.png", 1, "error") and "died" in deadly[
        "reason"
    ]
    assert sorted(stored_indexes(out)) == list(range(13))
    assert rows == results(tss.run(job, ["engine=local", f"out={tmp_path}/unbroken"]))[:-1]


# The process that holds the lock on `card` stands for one on a bad GPU. So does the next, once that one has ended.
BAD_CARD = """
        import fcntl, threading
        if "RAY_RAYLET_PID" in os.environ and threading.current_thread().name.startswith({thread!r}):
            if "CARD" not in os.environ:
                try:
                    fcntl.flock(os.open({folder!r} + "/card", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.environ["CARD"] = "bad"
                except BlockingIOError:
                    os.environ["CARD"] = "good"
            assert os.environ["CARD"] == "good", "a bad card"
"""


@pytest.mark.ray
@pytest.mark.slow
def test_an_actor_that_fails_every_image_is_retired_and_a_damaged_file_is_the_only_error(tmp_path):
    settings = {"engine": "ray", "workers": 2, "batch_size": 64, "channels_last": True}
    job = write_job(tmp_path, images=12, extra=BAD_CARD.format(folder=str(tmp_path), thread="tss-worker"), **settings)
    (tmp_path / "images" / "1" / "damaged.png").write_bytes(b"not a picture")
    status, output = run_tss("certify", job)
    assert status == 1 and "Traceback" not in output, output
    assert "fails on every image" in output and "a bad card" in output and "other workers took its images" in output
    assert tss.load(tmp_path / "out").table["verdict"].to_pylist() == ["certified"] * 12 + ["error"], output


@pytest.mark.ray
@pytest.mark.slow
def test_a_search_gives_the_trials_of_a_failing_worker_to_the_others(tmp_path):
    np.savez(tmp_path / "validation.npz", images=np.full((2, 10, 10), [[[0.2]], [[0.8]]]), labels=[0, 1])
    search = {"noise": {"brightness": [0.1, 0.12, 0.14]}, "data": "validation.npz"}
    settings = {"threat": {"brightness": 0.05}, "noise": {"brightness": 0.1}, "engine": "ray", "workers": 2}
    bad_card = BAD_CARD.format(folder=str(tmp_path), thread="tss-trial")
    job = write_job(tmp_path, 2, bad_card, tune=search, batch_size=64, channels_last=True, **settings)
    status, output = run_tss("tune", job)
    assert status == 0 and "fails on every image" in output and "a bad card" in output, output
    assert [trial["state"] for trial in tss.load(tmp_path / "out" / "tune").summary["trials"]] == ["finished"] * 3
