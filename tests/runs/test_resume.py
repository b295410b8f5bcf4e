import shutil
import signal
import subprocess

import pytest
from PIL import Image

import tss_ray as tss
from support.jobs import results, run_tss, start_tss, stored_indexes, wait_until, write_job

# Light images wait while the file `hold` exists, so a run can be caught with exactly the dark ones finished.
HOLD = """
        while len(images) > 16 and shade.mean() > 0.5 and os.path.exists({hold!r}) and os.path.exists({out!r}):
            time.sleep(0.05)
"""


def held_job(folder):
    (folder / "hold").touch()
    return write_job(
        folder,
        extra=HOLD.format(hold=str(folder / "hold"), out=str(folder / "out" / "run.json")),
        noise={"pixel": 0.02},
        images_at_once=1,
    )


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_a_stopped_run_keeps_its_rows_and_ends_as_an_unbroken_one(tmp_path, sent):
    job, out = held_job(tmp_path), tmp_path / "out"
    process = start_tss("certify", job)
    wait_until(lambda: len(stored_indexes(out)) == 4, process)  # stored while the next image is still at work
    with pytest.raises(tss.InputError, match="another run is writing"):
        tss.run(job)
    process.send_signal(sent)
    if sent != signal.SIGKILL:
        wait_until(lambda: tss.load(out).summary["state"] == "stopped")
    (tmp_path / "hold").unlink()
    output, _ = process.communicate(timeout=120)
    if sent != signal.SIGKILL:
        assert process.returncode == 1 and "4 unfinished" in output and "Traceback" not in output
    before = tss.load(out).table
    resumed = tss.run(job, ["workers=2"])
    assert resumed.table[:4] == before and resumed.summary["state"] == "finished"
    assert results(resumed) == results(tss.run(job, [f"out={tmp_path}/unbroken"]))


def test_error_rows_are_tried_again(tmp_path):
    job, picture = write_job(tmp_path), tmp_path / "images" / "0" / "001.png"
    whole = picture.read_bytes()
    picture.write_bytes(whole[:60])
    with pytest.warns(match="failed"):
        assert tss.run(job).summary["errors"] == 1
    picture.write_bytes(whole)
    assert tss.run(job).summary["certified"] == 8
    assert sorted(stored_indexes(tmp_path / "out")) == list(range(8))


def test_a_larger_selection_and_a_moved_project_go_on(tmp_path):
    first = tss.run(write_job(tmp_path / "old"), ["data.every=2"])
    shutil.move(tmp_path / "old", tmp_path / "new")
    grown = tss.run(tmp_path / "new" / "job.yaml")
    assert len(grown.table) == 8 and grown.table.take([0, 2, 4, 6]) == first.table


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("threat.rotation=11", r"threat.rotation was \[-10.0, 10.0\] and is now \[-11.0, 11.0\]"),
        ("noise.pixel=0.2", "noise.pixel was 0.1 and is now 0.2"),
        ("method=paper", "method"),
        ("alpha=0.01", "alpha"),
        ("seed=1", "seed"),
        ("precision=bfloat16", "precision"),
        ("max_samples=50", "max_samples was not set"),
        ("data.resize=12", "preprocessing.resize"),
        ("model.mean=0.01", "the model changed"),
        ("model.classes=[1, 0]", "had label 0, now 1"),
        ("data.limit=2", "may only grow"),
        (lambda folder: write_job(folder, images=4, extra="shade = shade + 0"), "the model changed"),
        (lambda folder: Image.new("L", (10, 10), 9).save(folder / "images/0/001.png"), "001.png.* has other content"),
        (
            lambda folder: Image.new("L", (10, 10), 9).save(folder / "images/0/0.png"),
            "was 0/000.png and is now 0/0.png",
        ),
    ],
)
@pytest.mark.slow
def test_a_change_that_certificates_depend_on_is_refused_and_nothing_is_touched(tmp_path, change, message):
    job = write_job(tmp_path, images=4)
    tss.run(job)
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*") if path.name != ".lock"}
    if callable(change):
        change(tmp_path)
    with pytest.raises(tss.InputError, match=message):
        tss.run(job, [] if callable(change) else [change])
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_leaves_the_run_readable(tmp_path):
    job, disk = write_job(tmp_path, images=400, threat={"rotation": 3}), tmp_path / "disk"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=40k tmpfs {disk}"
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "sh", "-c", mount]).returncode:
        pytest.skip("cannot mount a small disk here")
    script = f'{mount} && "$@"; status=$?; cp -r {disk}/out {tmp_path}/out; exit $status'
    status, output = run_tss("certify", job, f"out={disk}/out", prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    assert status == 1 and "No space left on device" in output and "Traceback" not in output
    assert len(tss.load(tmp_path / "out").table) < 400
    assert tss.run(job).summary["certified"] == 400
