"""`tss compare` as a gate."""

import itertools
import json
import shutil

import pyarrow as pa
import pytest

import tss_ray as tss
from support.jobs import write_job
from tss_ray.cli.compare import compare_and_report
from tss_ray.comparison import LEVEL, loss_p_value

QUICK = {"batch_size": 256, "channels_last": False, "threat": {"brightness": 0.1}, "noise": {"brightness": 0.1}}
HARD_WHEN_DARK = "shade = shade + 0.16"  # dark images win about two votes in three at the end of the range
ALWAYS_DARK = "shade = shade * 0"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return tss.run(write_job(tmp_path_factory.mktemp("good"), 4, **QUICK))


def with_verdicts(run, verdicts):
    """The run, with one made-up image for each verdict."""
    rows = [
        run.table.to_pylist()[0] | {"index": index, "name": f"{index}.png", "verdict": verdict, "reason": verdict}
        for index, verdict in enumerate(verdicts)
    ]
    rows = [row | {"digest": None if row["verdict"] == "error" else str(row["index"])} for row in rows]
    selection = {"start": 0, "stop": len(rows), "step": 1}
    return tss.Run(run.out, run.manifest | {"selection": selection}, pa.Table.from_pylist(rows, run.table.schema))


def compared(run, *changes):
    """Each change is (how many images, their old verdict, their new one)."""
    old, new = zip(*[(before, after) for count, before, after in changes for _ in range(count)], strict=True)
    return tss.compare(with_verdicts(run, old), with_verdicts(run, new))


@pytest.mark.slow
def test_a_proven_loss_is_told_from_one_of_chance(tmp_path, capsys):
    job = write_job(tmp_path, 4, HARD_WHEN_DARK, max_samples=20_000, **QUICK)
    good, short = tss.run(job), tss.run(job, ["max_samples=100", f"out={tmp_path}/short"])
    found = tss.compare(good, short)
    assert (found["drop"], found["p_value"], found["better"]) == (False, 0.25, [])
    assert [each["name"] for each in found["worse"]] == ["0/000.png", "0/001.png"]

    (tmp_path / "images" / "1" / "002.png").rename(tmp_path / "images" / "1" / "moved.png")
    write_job(tmp_path / "other", 2, ALWAYS_DARK)
    broken = tss.run(job, [f"model={tmp_path}/other/net.py:build", f"out={tmp_path}/broken"])
    assert compare_and_report(str(good.out), str(broken.out), as_json=True) == 3
    found = json.loads(capsys.readouterr().out)
    assert found["paired"] == 4 and {each["name"] for each in found["worse"]} == {"1/003.png", "1/moved.png"}
    assert compare_and_report(str(broken.out), str(good.out), as_json=False) == 0
    assert "No drop" in capsys.readouterr().out

    with pytest.raises(tss.InputError, match="different threats"):
        tss.compare(good, tss.run(job, ["threat.brightness=0.01", f"out={tmp_path}/narrow"]))


@pytest.mark.parametrize("loss", ["a class folder", "a limit"])
def test_missing_images_fail_unless_only_the_common_ones_are_wanted(good, tmp_path, capsys, loss):
    job = write_job(tmp_path, 4, ALWAYS_DARK, **QUICK)
    if loss == "a class folder":
        shutil.rmtree(tmp_path / "images" / "1")
    new = tss.run(job, ["data.limit=1"] if loss == "a limit" else [])
    assert compare_and_report(str(good.out), str(new.out), as_json=False) == 3
    printed = capsys.readouterr().out
    assert "the new run lacks" in printed and "No drop" not in printed
    assert compare_and_report(str(good.out), str(new.out), as_json=False, common=True) == 0
    assert not tss.compare(new, good)["drop"]  # more images are no fault


def test_chance_hides_no_proven_loss(good):
    chance = (12, "certified", "undecided"), (9, "undecided", "certified")
    assert not compared(good, *chance)["drop"]
    assert compared(good, (8, "certified", "refuted"), *chance)["drop"]
    assert compared(good, (1, "certified", "refuted"), (30, "undecided", "certified"))["drop"]
    assert not compared(good, (8, "certified", "refuted"), (8, "refuted", "certified"), *chance)["drop"]


@pytest.mark.parametrize("now", ["refuted", "undecided", "error"])
def test_images_that_were_unreadable_offset_no_loss(good, now):
    found = compared(good, (50, "error", "certified"), (45, "certified", now))
    assert (found["drop"], found["better"], found["old_errors"], found["new_certified"]) == (True, [], 50, 0)


def test_other_settings_are_named_and_a_larger_alpha_fails(good, tmp_path, capsys):
    new = tss.run(write_job(tmp_path, 4, alpha=0.4, **QUICK), ["data.crop=8"])
    assert list(tss.compare(good, new)["failures"]) == ["alpha"]
    assert compare_and_report(str(new.out), str(good.out), as_json=False) == 0
    printed = capsys.readouterr().out
    assert "alpha: 0.4 before, 0.001 now" in printed and '"size": [8, 8]' in printed


@pytest.mark.slow
def test_attacks_compare_with_like_attacks(good, tmp_path, capsys):
    attack = {"attack": {"starts": 4, "methods": "random"}}
    sound = tss.attack(write_job(tmp_path / "sound", 4, **QUICK | attack))
    job = write_job(tmp_path / "weak", 4, "shade = shade + 0.29", **QUICK | attack)
    weak = tss.attack(job)
    assert compare_and_report(str(sound.out), str(weak.out), as_json=False) == 3
    assert "4 before, 2 now" in capsys.readouterr().out
    assert not tss.compare(weak, sound)["drop"]
    with pytest.raises(tss.InputError, match=r"attack\.starts is 4 in one and 1 in the other"):
        tss.compare(sound, tss.attack(job, ["attack.starts=1", f"out={tmp_path}/brief"]))
    with pytest.raises(tss.InputError, match="two of one kind"):
        tss.compare(good, sound)


@pytest.mark.parametrize("changes", [1, 6, 7, 12])
def test_fair_changes_show_a_drop_no_more_often_than_the_level(changes):
    def p_value(lost):
        return loss_p_value([{"proven": False}] * lost, [{"proven": False}] * (changes - lost))

    outcomes = [sum(coins) for coins in itertools.product((0, 1), repeat=changes)]
    for lost in range(changes // 2 + 1, changes + 1):
        assert p_value(lost) == pytest.approx(sum(each >= lost for each in outcomes) / len(outcomes))
    assert sum(p_value(each) <= LEVEL for each in outcomes) <= 0.01 * len(outcomes)
