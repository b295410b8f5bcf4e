import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import yaml

from support.jobs import wait_until
from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.train import train_and_report
from tss_ray.commands.train import batches, storage, train
from tss_ray.errors import InputError

FIXTURES = Path(__file__).parent / "fixtures"


def unbroken(job, tmp_path):
    return train(job, folder=tmp_path / "unbroken", output=tmp_path / "unbroken.safetensors").read_bytes()


@pytest.mark.parametrize(("optimizer", "window"), [("adamw", 2**28), ("sgd", 16 * 64)])
@pytest.mark.slow
def test_stopping_mid_epoch_and_at_its_end_changes_no_weight(
    make_job, stop_after, tmp_path, monkeypatch, optimizer, window
):
    monkeypatch.setattr(batches, "WINDOW_VALUES", window)
    job = make_job(optimizer=optimizer, consistency=2, flip=True, crop_padding=1, warmup_epochs=1)
    for steps in (3, 2, 6):
        with pytest.raises(KeyboardInterrupt):
            train(job, **stop_after(steps))
    last = stop_after(None)
    assert train(job, **last).read_bytes() == unbroken(job, tmp_path)
    assert last["observer"].seen == [12, 13, 14, 15]
    assert not (job.out / "train" / storage.STATE).exists()


@pytest.mark.slow
def test_a_killed_process_and_a_terminated_one_are_resumed(make_job, tmp_path, capsys):
    slow = "import os, time\nif 'SLOW' in os.environ:\n    nn.ReLU.forward = lambda _, x: time.sleep(0.3) or x.relu()\n"
    (tmp_path / "net.py").write_text((tmp_path / "net.py").read_text() + slow)
    job, job_file = make_job(epochs=30), tmp_path / "job.yaml"
    job_file.write_text(yaml.safe_dump(job.as_json()))
    state = job.out / "train" / storage.STATE
    script = (
        "import os; os.environ['SLOW'] = '1'; import tss_ray.commands.train.loop as loop; loop.SAVE_SECONDS = 0; "
        "from tss_ray.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "train", job_file]
    same_threads = os.environ | {"OMP_NUM_THREADS": "1"}  # as in this process: threads reorder sums
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=same_threads) as process:
        try:
            wait_until(state.exists, process)
            with pytest.raises(InputError, match="another training is using"):
                train(job)
        finally:
            process.kill()

    class Terminating:
        note = warn = staticmethod(lambda text: text.startswith("Trained") and signal.raise_signal(signal.SIGTERM))

    with pytest.raises(KeyboardInterrupt):
        train(job, observer=Terminating())
    assert train_and_report(JobArguments(job_file, [])) == 0
    assert "Resuming from step" in capsys.readouterr().out
    assert (job.out / "model.safetensors").read_bytes() == unbroken(job, tmp_path)


def test_threads_train_side_by_side_and_leave_the_generators_alone(make_job, tmp_path):
    job, before = make_job(), torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda name: unbroken(job, tmp_path / name), "ab")
    assert first == second != unbroken(make_job(seed=1), tmp_path)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.slow
def test_changes_are_named_and_nothing_is_lost(make_job, stop_after, write_images, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(make_job(), **stop_after(2))
    for job, message in (
        (make_job(epochs=4), "train.epochs was 3 and is now 4"),
        (make_job({"noise": {"pixel": 0.2}}), "train.noise.pixel was 0.1 and is now 0.2"),
        (make_job(data=write_images("more.npz", 41), allow_overlap=True), "training images or their labels changed"),
    ):
        with pytest.raises(InputError, match=message):
            train(job)
    rest = stop_after(None)
    content = train(make_job({"alpha": 0.01, "seed": 4}), **rest).read_bytes()
    assert rest["observer"].seen[0] == 3
    assert train(make_job(), **stop_after(0)).read_bytes() == content  # takes no step
    (tmp_path / "net.py").write_text((tmp_path / "net.py").read_text().replace("0.2", "0.3"))
    with pytest.raises(InputError, match="will not be overwritten: the starting model changed"):
        train(make_job())


@pytest.mark.parametrize("late", [False, True])
def test_another_file_is_never_overwritten(make_job, tmp_path, late):
    output = tmp_path / "mine.safetensors"
    if not late:
        output.write_text("mine")
    with pytest.raises(InputError, match="this training did not write it"):
        train(make_job(output=output), checkpoint=lambda: output.write_text("mine"))
    assert output.read_text() == "mine"
    assert train(make_job(output=tmp_path / "other.safetensors")).exists()


def test_places_that_cannot_be_used(make_job, tmp_path):
    with pytest.raises(InputError, match="a file is in the way"):
        train(make_job(output=tmp_path / "net.py" / "model.safetensors"))
    (tmp_path / "out" / "train" / storage.STATE).write_bytes(b"PK")
    with pytest.raises(InputError, match="is damaged"):
        train(make_job())


def test_a_state_of_format_1_is_resumed(make_job, stop_after, tmp_path):
    job, rest = make_job(architecture=f"{tmp_path}/net.py:build"), stop_after(None)
    (job.out / "train").mkdir(parents=True)
    shutil.copy(FIXTURES / "state-1.pt", job.out / "train" / storage.STATE)
    train(job, **rest)
    assert rest["observer"].seen == list(range(8, 16))


def test_divergence_is_a_clear_error_and_writes_no_model(make_job):
    job = make_job(optimizer="sgd", learning_rate=1e30)
    with pytest.raises(InputError, match=r"diverged at step \d+ of 15.*train.learning_rate"):
        train(job)
    assert not (job.out / "model.safetensors").exists()
    assert train(make_job(optimizer="sgd")).exists()
