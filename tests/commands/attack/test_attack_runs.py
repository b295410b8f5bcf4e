import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tss_ray as tss
from support.jobs import forge, write_job
from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.attack import attack_and_report
from tss_ray.config.job_file import read_job
from tss_ray.runs.execution.engine import Observer

# Dark pictures have a shade near 0.2 and light ones near 0.8, so each is 0.3 from the boundary.
SAFE = {"threat": {"brightness": 0.1}, "noise": {"brightness": 0.1}, "attack": {"starts": 20}}
DARK_FALLS = SAFE | {"threat": {"brightness": [-0.1, 0.45]}}


def attacked(job, *overrides, observer=None):
    return tss.attack(job, overrides, observer=observer)


def rows(run):
    return run.table.drop_columns(["seconds"]).to_pylist()


def test_certified_and_empirical_accuracy_stand_side_by_side(tmp_path, capsys):
    job = write_job(tmp_path, 4, **DARK_FALLS)
    tss.run(job)
    assert attack_and_report(JobArguments(job, [])) == 0
    run, printed = tss.load(tmp_path / "out" / "attack"), capsys.readouterr().out
    assert run.table["verdict"].to_pylist() == run.table["plain_verdict"].to_pylist() == ["broken"] * 2 + ["held"] * 2
    halves = {"random": 0.5, "random+": 0.5, "pgd": 0.5, "all": 0.5}
    assert run.summary["sets"][0]["smoothed"] == run.summary["sets"][0]["plain"] == halves
    assert 0.28 < json.loads(run.table["witness"][0].as_py())["brightness"] <= 0.45
    assert "50.0% certified, 50.0% empirical" in printed
    assert "0 of 2 certified, 2 of 2 refuted" in printed and "BROKEN" not in printed


def test_methods_are_reported_apart(tmp_path):
    job = write_job(tmp_path, 4, **SAFE | {"threat": {"brightness": [-3, 0.34]}})
    shares = attacked(job, "attack.starts=1", "attack.models=plain", "data.limit=2").summary["sets"][0]
    assert "smoothed" not in shares
    assert shares["plain"]["all"] == shares["plain"]["pgd"] == 0 < shares["plain"]["random"]


@pytest.mark.parametrize("attack_first", [False, True])
@pytest.mark.slow
def test_a_forged_certificate_is_flagged_with_its_witness(tmp_path, capsys, attack_first):
    job = write_job(tmp_path, 4, **DARK_FALLS)
    if attack_first:
        assert attacked(job).summary["certification"] is None
    tss.run(job)
    forge(tmp_path / "out", verdict="certified", witness=None)
    assert attack_and_report(JobArguments(job, [])) == 1
    flagged = tss.load(tmp_path / "out" / "attack").summary["certification"]["contradictions"]
    assert [each["index"] for each in flagged] == [0, 1]
    printed = capsys.readouterr().out
    assert "BROKEN CERTIFICATES" in printed
    assert (
        f"(0/000.png) is certified, but fails at brightness {json.loads(flagged[0]['witness'])['brightness']}"
        in printed
    )


@pytest.mark.slow
def test_a_break_is_flagged_inside_a_radius_and_not_outside_it(tmp_path):
    job = write_job(tmp_path, 2, **SAFE | {"threat": {"brightness": 3}, "radius": "brightness", "max_samples": 2000})
    assert min(tss.run(job).table["radius"].to_pylist()) > 0.15
    honest = attacked(job).summary
    assert honest["broken"] == 2 and honest["certification"]["contradictions"] == []

    shutil.rmtree(tmp_path / "out" / "attack")
    forge(tmp_path / "out", radius=0.36)
    with pytest.warns(UserWarning, match="BROKEN CERTIFICATE.*to radius 0.36"):
        flagged = attacked(job).summary["certification"]["contradictions"]
    assert [0.28 < abs(json.loads(each["witness"])["brightness"]) <= 0.36 for each in flagged] == [True, True]


@pytest.mark.slow
def test_breaks_beyond_the_certified_set_are_counted_and_not_flagged(tmp_path):
    job = write_job(tmp_path, 4, **SAFE)
    tss.run(job)
    summary = attacked(job, "attack.beyond=[{brightness: [-0.1, 0.5]}, {brightness: 0.5}]").summary
    assert [each["smoothed"]["all"] for each in summary["sets"]] == [1, 0.5, 0]
    assert summary["empirical_accuracy"] == summary["certification"]["certified_accuracy"] == 1
    assert summary["certification"]["contradictions"] == []


@pytest.mark.slow
def test_the_rows_do_not_depend_on_the_certification_or_its_witnesses(tmp_path):
    job = write_job(tmp_path, 4, **DARK_FALLS)
    tss.run(job)
    assert rows(attacked(job)) == rows(attacked(job, f"out={tmp_path / 'blind'}"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("noise.brightness=0.2", "another noise"),
        ("model.mean=0.01", "another model"),
        ("precision=bfloat16", "another precision"),
        ("data.crop=8", "another preprocessing"),
        ("threat={contrast: 0.1}", "its threat is brightness"),
        ("attack.certification=missing", "is not a run"),
    ],
)
@pytest.mark.slow
def test_a_certification_of_another_classifier_is_refused(tmp_path, override, message):
    job = write_job(tmp_path, 2, **SAFE | {"noise": {"brightness": 0.1, "contrast": 0.1}})
    tss.run(job)
    with pytest.raises(tss.InputError, match=message):
        attacked(job, override)
    assert not (tmp_path / "out" / "attack").exists()


def test_a_certification_of_other_images_is_refused_unless_it_is_left_out(tmp_path):
    job = write_job(tmp_path, 2, **SAFE)
    tss.run(job)
    Image.fromarray(np.zeros((10, 10), np.uint8)).save(tmp_path / "images" / "0" / "000.png")
    with pytest.raises(tss.InputError, match=r"image 0 .* has other content"):
        attacked(job)
    assert attacked(job, "attack.certification=none").summary["held"] == 2


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_rows_and_refuses_other_settings(tmp_path):
    class Interrupter(Observer):
        def progress(self, verdicts, total):
            if verdicts.total():
                raise KeyboardInterrupt

    job = write_job(tmp_path, 4, **DARK_FALLS)
    tss.run(job)
    with pytest.raises(KeyboardInterrupt):
        attacked(job, "data.limit=2", observer=Interrupter())
    assert 1 <= tss.load(tmp_path / "out" / "attack").summary["certification"]["images"] <= 2
    assert rows(attacked(job, "workers=2")) == rows(attacked(job, f"out={tmp_path / 'whole'}"))
    with pytest.raises(tss.InputError, match=r"attack\.starts was 20 and is now 5"):
        attacked(job, "attack.starts=5")


def test_a_bad_image_is_one_error_row_and_counts_against_accuracy(tmp_path, capsys):
    job = write_job(tmp_path, 4, **SAFE)
    (tmp_path / "images" / "0" / "000.png").write_bytes(b"\x89PNG cut short")
    assert attack_and_report(JobArguments(job, [])) == 1
    assert tss.load(tmp_path / "out" / "attack").summary["empirical_accuracy"] == 0.75
    assert "the first is 0/000.png" in capsys.readouterr().out


def test_a_misread_image_is_broken_where_it_stands(tmp_path):
    job = write_job(tmp_path, 2, extra="shade = 1 - shade", **SAFE)
    assert attacked(job).table["witness"].to_pylist() == ['{"brightness":0.0}'] * 2


def test_without_labels_the_predicted_class_is_attacked(tmp_path, capsys):
    job = write_job(tmp_path, 2, data="images/1", **SAFE)
    assert attack_and_report(JobArguments(job, [])) == 0
    run = tss.load(tmp_path / "out" / "attack")
    assert run.table["target"].to_pylist() == [1] and run.summary["empirical_accuracy"] is None
    assert "100.0% kept their answer" in capsys.readouterr().out


def test_without_noise_the_two_models_are_one(tmp_path, capsys):
    job = write_job(tmp_path, 2, threat={"translation": 6, "padding": "black"}, noise={})
    run = attacked(job)
    attack_and_report(JobArguments(job, []))
    printed = capsys.readouterr().out
    assert "  plain " in printed and "smoothed" not in printed
    assert run.table["verdict"].to_pylist() == run.table["plain_verdict"].to_pylist() == ["held", "broken"]
    assert json.loads(run.table["witness"][1].as_py())["padding"] == "black"


def test_a_model_without_gradients_is_warned_of(tmp_path):
    job = write_job(tmp_path, 2, extra="shade = shade.detach()", threat={"l2": 0.1})
    with pytest.warns(UserWarning, match="no gradient"):
        attacked(job)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("attack.methods=[randm]", "did you mean random"),
        ("attack.methods=[]", "corruptions alone"),
        ("attack.severities=5", "need corruptions"),
        ("attack.starts=0", "attack.starts"),
        ("attack.beyond.brightness=0.05", "must include the threat's"),
        ("attack.beyond.rotation=5", "not a key of the threat"),
    ],
)
def test_bad_settings_are_named(tmp_path, override, message):
    with pytest.raises(tss.InputError, match=message):
        attacked(write_job(tmp_path, 2, **SAFE), override)


def test_a_run_of_format_1_still_opens():
    summary = tss.load(Path(__file__).parent / "format-1").summary
    assert (summary["empirical_accuracy"], summary["certification"]["refuted_broken"]) == (0.5, 1)
    assert summary["corruptions"] == [{"name": "glare", "severity": 5, "smoothed": 0.5, "plain": 0.5}]


def test_the_example_job_attacks_what_its_sibling_certifies():
    jobs = Path(__file__).parents[3] / "jobs"
    ours, sibling = read_job(jobs / "mnist-rotation-attack.yaml"), read_job(jobs / "mnist-rotation.yaml")
    assert all(getattr(ours, key) == getattr(sibling, key) for key in ("model", "data", "threat", "noise", "out"))
