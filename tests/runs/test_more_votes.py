"""A larger `max_samples` on a finished run."""

import pytest

import tss_ray as tss
from support.jobs import write_job
from tss_ray.cli.summary import summary_lines
from tss_ray.runs.writer import RunWriter

QUICK = {"batch_size": 256, "channels_last": False, "threat": {"brightness": 0.1}, "noise": {"brightness": 0.1}}
HARD_WHEN_DARK = "shade = shade + 0.16"  # dark images win about two votes in three at the end of the range


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, 4, HARD_WHEN_DARK, max_samples=100, **QUICK)


@pytest.mark.slow
def test_only_undecided_images_are_redone_and_the_level_says_so(job):
    first = tss.run(job)
    assert first.table["verdict"].to_pylist() == ["undecided"] * 2 + ["certified"] * 2
    assert [rate is not None and 0.5 < rate < 1 for rate in first.table["win_rate"].to_pylist()] == [1, 1, 0, 0]
    assert first.summary["alpha"] == 0.001

    second = tss.run(job, ["max_samples=20000"])
    assert second.table[2:] == first.table[2:] and second.summary["certified"] == 4
    assert second.summary["alpha"] == 0.002
    assert "at most 0.002" in str(summary_lines(second.manifest, second.summary, second.description))
    assert tss.run(job, ["max_samples=30000"]).summary["alpha"] == 0.002  # nothing was left to try
    with pytest.raises(tss.InputError, match="max_samples"):
        tss.run(job)


def test_a_stop_while_reopening_neither_hides_nor_repeats_the_attempt(job, monkeypatch):
    tss.run(job)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunWriter, "drop", lambda *_: 1 / 0)
        tss.run(job, ["max_samples=20000"])
    assert tss.load(job.with_name("out")).summary["alpha"] == 0.002
    summary = tss.run(job, ["max_samples=20000"]).summary
    assert (summary["certified"], summary["alpha"]) == (4, 0.002)
