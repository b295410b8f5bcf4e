"""What `require` and `tss export` let through, before and after an attack."""

import json
import shutil

import pytest
import torch

import tss_ray as tss
from support.jobs import forge, write_job
from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.attack import attack_and_report
from tss_ray.cli.certify import certify_and_report
from tss_ray.commands.export import classifier as exporting

# Dark pictures have a shade near 0.2 and light ones near 0.8, so each is 0.3 from the boundary.
SAFE = {"threat": {"brightness": 0.1}, "noise": {"brightness": 0.1}, "attack": {"starts": 20, "methods": "random+"}}
SAFE |= {"batch_size": 256, "channels_last": False}
DARK_FALLS = SAFE | {"threat": {"brightness": [-0.1, 0.45]}}


@pytest.fixture
def metadata_only(monkeypatch):
    """Tracing takes seconds, and one test below does it."""
    monkeypatch.setattr(exporting, "export_classifier", lambda *arguments: json.dumps(arguments[-1]).encode())


def forced_for(out, words):
    """Checks that the export is refused in these words, and returns the faults that a forced one records."""
    file = out.parent / "classifier.pt2"
    with pytest.raises(tss.InputError, match=f"not fit to ship.*{words}.*--force"):
        tss.load(out).export(file)
    assert not file.exists()
    tss.load(out).export(out.parent / "rows.csv")  # the rows are how one finds out why
    tss.load(out).export(file, force=True)
    return list(json.loads(file.read_text())["forced"])


@pytest.mark.parametrize("models", ["[smoothed, plain]", "plain"])
@pytest.mark.slow
def test_an_attack_has_its_own_gate(tmp_path, capsys, models):
    job = write_job(tmp_path, 4, **DARK_FALLS)

    def status(require, as_json=False):
        return attack_and_report(JobArguments(job, [f"require={require}", f"attack.models={models}"]), as_json)

    assert status("{empirical_accuracy: 0.6}") == 3
    assert "empirical_accuracy is 0.5, under the 0.6 required" in capsys.readouterr().out
    assert status("{empirical_accuracy: 0.5, images: 5}", as_json=True) == 3
    assert json.loads(capsys.readouterr().out)["unmet"] == {"images": 5}
    assert status("{empirical_accuracy: 0.5, images: 4, certified_accuracy: 0.9}") == 0
    assert "require.certified_accuracy: that is for tss certify" in capsys.readouterr().out


@pytest.mark.slow
def test_an_image_must_hold_against_every_threat_of_a_list(tmp_path):
    threats = {"lighter": {"brightness": [0, 0.45]}, "darker": {"brightness": [-0.45, 0]}}
    job = write_job(tmp_path, 2, **SAFE | {"threat": None, "threats": threats, "require": {"empirical_accuracy": 0.5}})
    assert attack_and_report(JobArguments(job, [])) == 3
    summary = tss.load(tmp_path / "out" / "attack").summary
    assert [each["empirical_accuracy"] for each in (summary, *summary["threats"].values())] == [0, 0.5, 0.5]


def test_a_gate_that_cannot_be_measured_is_refused_before_the_attack(tmp_path):
    job = write_job(tmp_path, 2, data="images/1", require={"empirical_accuracy": 0.5}, **SAFE)
    with pytest.raises(tss.InputError, match="needs labels"):
        tss.attack(job)


@pytest.mark.filterwarnings("ignore:BROKEN CERTIFICATE")
@pytest.mark.parametrize("attacked", ["afterwards", "first", "from another folder"])
@pytest.mark.slow
def test_a_broken_certificate_fails_every_gate(tmp_path, capsys, metadata_only, attacked):
    job, out = write_job(tmp_path, 4, require={"certified_accuracy": 0.25}, **DARK_FALLS), tmp_path / "out"
    if attacked == "first":
        tss.attack(job)
    tss.run(job)
    forge(out, verdict="certified", witness=None)
    released = shutil.copytree(out, tmp_path / "released", ignore=shutil.ignore_patterns("attack"))
    if attacked == "afterwards":
        assert attack_and_report(JobArguments(job, [])) == 3
    elif attacked == "from another folder":
        tss.attack(job, [f"out={tmp_path}/elsewhere", f"attack.certification={out}"])

    assert list(tss.load(out).broken_certificates) == [0, 1]
    assert certify_and_report(JobArguments(job, [])) == 3
    printed = capsys.readouterr().out
    assert "broken_certificates is 2" in printed and "To ship" not in printed
    assert list(tss.compare(released, out)["failures"]) == ["loss", "broken_certificates"]
    assert list(tss.compare(out, out)["failures"]) == ["broken_certificates"]
    assert certify_and_report(JobArguments(job, ["require=null"])) == 1
    assert forced_for(out.rename(tmp_path / "moved"), "broken 2 of its certificates") == ["broken_certificates"]


def test_breaks_of_an_earlier_model_do_not_count_against_the_next(tmp_path):
    job, out = write_job(tmp_path, 2, **DARK_FALLS), tmp_path / "out"
    tss.attack(job)
    assert tss.run(write_job(tmp_path, 2, "shade = shade * 0", **DARK_FALLS)).summary["certified"] == 1
    assert tss.load(out).summary["broken_certificates"] == 0


def test_a_run_with_errors_or_under_require_is_not_exported(tmp_path, metadata_only):
    job = write_job(tmp_path, 4, require={"certified_accuracy": 0.9}, **SAFE)
    (tmp_path / "images" / "0" / "000.png").write_bytes(b"\x89PNG cut short")
    with pytest.warns(UserWarning):
        out = tss.run(job).out
    assert forced_for(out, "1 of its images ended in an error") == ["errors", "require"]


@pytest.mark.slow
def test_an_export_waits_for_the_attack_that_the_job_requires(tmp_path, metadata_only):
    job = write_job(tmp_path, 2, require={"empirical_accuracy": 0.6}, **DARK_FALLS)
    out = tss.run(job).out
    assert forced_for(out, "has yet to test empirical_accuracy") == ["require"]
    (tmp_path / "classifier.pt2").unlink()
    tss.attack(job)
    assert forced_for(out, "empirical_accuracy is 0.5") == ["require"]
    tss.attack(job, ["require.empirical_accuracy=0.5"])
    tss.run(job, ["require.empirical_accuracy=0.5"]).export(tmp_path / "classifier.pt2")
    assert json.loads((tmp_path / "classifier.pt2").read_text())["forced"] == {}


@pytest.mark.slow
def test_the_file_of_an_unfinished_run_says_that_it_was_forced(tmp_path):
    run, file = tss.run(write_job(tmp_path, 4, **SAFE)), tmp_path / "classifier.pt2"
    killed = tss.Run(run.out, run.manifest | {"state": "running"}, run.table[:1])
    with pytest.raises(tss.InputError, match="3 of its 4 images are unfinished"):
        killed.export(file)
    killed.export(file, force=True)
    torch.export.load(file, extra_files=(files := {"tss": ""}))
    metadata = json.loads(files["tss"])
    assert list(metadata["forced"]) == ["unfinished"]
    assert metadata["statement"].startswith("Exported by force, although 3 of its 4 images are unfinished.")


def test_an_export_holds_the_attack_to_a_requirement_that_came_after_it(tmp_path, metadata_only):
    job = write_job(tmp_path, 2, **DARK_FALLS)
    tss.attack(job)
    out = tss.run(job, ["require.empirical_accuracy=0.6"]).out
    assert forced_for(out, "empirical_accuracy is 0.5") == ["require"]


@pytest.mark.parametrize("other", ["noise.brightness=0.05", "threat.brightness=0.01", "attack.models=plain"])
def test_an_attack_on_something_else_does_not_clear_an_export(tmp_path, metadata_only, other):
    job = write_job(tmp_path, 2, require={"empirical_accuracy": 0.5}, **DARK_FALLS)
    assert not tss.attack(job, [other]).summary["unmet"]
    assert forced_for(tss.run(job).out, "has yet to test empirical_accuracy") == ["require"]


def test_a_list_is_cleared_only_by_an_attack_on_all_its_threats(tmp_path):
    def job_with(**threats):
        return write_job(tmp_path, 2, **SAFE | {"threat": None, "threats": threats, "require": require})

    require = {"empirical_accuracy": 0.5}
    lighter = {"brightness": [0, 0.1]}
    tss.attack(job_with(lighter=lighter))
    job = job_with(lighter=lighter, darker={"brightness": [-0.1, 0]})
    assert list(tss.run(job).export_faults()) == ["require"]
    tss.attack(job)
    assert not tss.load(tmp_path / "out").export_faults()
