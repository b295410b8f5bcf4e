"""A user's own transformation: what is refused, and what belongs to a run's identity."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tss_ray as tss
from support import plugins
from support.jobs import write_job
from support.plugins import Fade, Slope
from support.toys import Recorder, blob
from tss_ray.transformations import registry

FADING = {"plugins": ["threats.py"], "threat": {"fade": 0.2}, "noise": {"pixel": 0.2}}


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "PLUGINS", {})


def changed(kind, **members):
    return type(kind.__name__, (kind,), members)


def each(values):
    return values.view(-1, 1, 1, 1)


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (changed(Fade, speed=lambda _, image, low, high: 0.99 * (0.5 - image).norm()), "speed is too low"),
        (changed(Fade, speed=lambda *_: float("nan")), "finite"),
        (changed(Fade, speed=lambda *_: 1 / 0), "speed failed with ZeroDivisionError"),
        (changed(Fade, apply=lambda _, images, values: images + 0.01 * each(values > 0.1234)), "jumps"),
        (changed(Fade, apply=lambda _, images, values: images + values.max()), "by its own value"),
        (changed(Fade, apply=lambda _, images, values: images + 0.1), "must change nothing at 0"),
        (changed(Fade, apply=lambda _, images, values: images[:, 0]), "must return finite images"),
        (changed(Fade, apply=lambda _, images, values: images + 1e-4 * each(values), speed=lambda *_: 0), "too low"),
        (
            changed(Fade, apply=lambda _, images, values: images + each(values) * (images.mean() - images)),
            "its own value",
        ),
        (changed(Fade, composes=True), "must compose"),
        (changed(Fade, composes=True, apply=lambda _, images, values: images + each(values >= 0.5)), "must compose"),
    ],
)
def test_a_false_declaration_is_refused_before_any_vote(plugin, message):
    tss.register(plugin)
    model, noise = Recorder(), {"fade" if plugin.composes else "pixel": 0.0001}
    with pytest.raises(tss.InputError, match=message):
        tss.certify(model, blob(), 0, {"fade": 0.5}, noise)
    assert not model.batches


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (changed(Fade, key="blur"), "built in"),
        (changed(Fade, key="a b"), "name of its own"),
        (changed(Fade, domain=(0, 1)), "domain must be"),
        (changed(Slope, composes=False), "needs a speed bound"),
        (changed(Fade, mask=lambda _, images: 0 * images), "Fade.mask is a name"),
        (int, "subclass of tss.Transformation"),
    ],
)
def test_an_incomplete_plugin_is_refused(plugin, message):
    with pytest.raises(tss.InputError, match=message):
        tss.register(plugin)


@pytest.mark.parametrize(
    ("threat", "noise", "method", "message"),
    [
        ({"fade": 0.2}, {"pixel": 0.1}, "paper", "the paper has no certificate for fade"),
        ({"fade": 0.2}, {"fade": 0.1}, "auto", "no noise of its own"),
        ({"fade": 0.2, "gamma": 0.1}, {"pixel": 0.1}, "auto", "no certificate covers"),
        ({"slope": 0.2}, {"pixel": 0.1}, "auto", "noise.slope is missing"),
        ({"slope": 0.2, "contrast": 0.2}, {"slope": 0.1, "contrast": 0.1}, "auto", "must compose"),
    ],
)
def test_what_no_method_accounts_for_is_refused(threat, noise, method, message):
    tss.register(Fade), tss.register(Slope)
    with pytest.raises(tss.InputError, match=message):
        tss.certify(Recorder(), blob(), 0, threat, noise, method)


@pytest.mark.slow
def test_a_plugins_code_is_part_of_a_runs_identity(tmp_path):
    file = tmp_path / "threats.py"
    shutil.copy(plugins.__file__, file)
    job = write_job(tmp_path, 2, **FADING)
    run = tss.run(job)
    assert run.summary["certified"] == 2 and run.classifier().predict(torch.zeros(1, 1, 10, 10)) == [0]
    run.export(tmp_path / "rows.tsv")
    assert (tmp_path / "rows.tsv").read_text().splitlines()[1].split("\t")[3] == "0.2"
    file.write_text(file.read_text().replace("0.5", "0.4"))
    for use in (lambda: tss.run(job), run.classifier):
        with pytest.raises(tss.InputError, match="the plug-ins or their code changed"):
            use()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "threats.py"),
        (Path(plugins.__file__).read_text() + "\nclass Gentle(Fade): pass", "Fade and Gentle both have the key"),
        ("x = 1", "no subclass of tss.Transformation"),
        ("\n1 / 0", r"threats.py, line 2"),
    ],
)
def test_a_bad_file_is_named(tmp_path, code, message):
    if code:
        (tmp_path / "threats.py").write_text(code)
    with pytest.raises(tss.InputError, match=f"plugins: .*{message}"):
        tss.run(write_job(tmp_path, 2, **FADING))


@pytest.mark.slow
def test_a_change_that_no_source_file_shows_is_refused_too(tmp_path, monkeypatch):
    code = Path(plugins.__file__).read_text().replace("values.view", "float(os.environ['STRENGTH']) * values.view")
    (tmp_path / "threats.py").write_text(f"import os\n{code}")
    monkeypatch.setenv("STRENGTH", "0.01")
    run = tss.run(job := write_job(tmp_path, 2, **FADING))
    monkeypatch.setenv("STRENGTH", "1")
    for use in (lambda: tss.run(job), run.classifier):
        with pytest.raises(tss.InputError, match="the plug-ins or their code changed"):
            use()


def test_loading_an_old_classifier_replaces_no_registered_plugin():
    tss.register(changed(Fade, apply=lambda _, images, values: images))
    saved = pickle.dumps(tss.SmoothedClassifier(torch.nn.Flatten(), {"fade": 1}, {"pixel": 0.1}))
    tss.register(Fade)
    black, old = torch.zeros(1, 1, 2, 2), pickle.loads(saved)
    assert tss.transform(black, fade=1).max() == 0.5 and old.smoother.threat.apply(black, {"fade": [1.0]}).max() == 0


def test_an_installed_plugin_is_found_and_a_broken_one_is_named(tmp_path, monkeypatch):
    (about := tmp_path / "mine-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[{registry.ENTRY_POINTS}]\na = support.plugins:Fade\nb = absent:Thing\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_load_installed", registry._load_installed.__wrapped__)
    assert tss.transform(torch.zeros(1, 2, 2), fade=1).unique().tolist() == [0.5]
    with pytest.raises(tss.InputError, match="the installed plug-in b failed to load"):
        tss.transform(blob(), thing=1)


@pytest.mark.slow
def test_a_classifier_takes_its_plugin_to_a_process_that_lacks_the_file():
    tss.register(Slope)
    saved = pickle.dumps(tss.SmoothedClassifier(torch.nn.Flatten(), {"slope": 0.1}, {"slope": 0.01}))
    code = "import pickle, sys, torch; print(pickle.load(sys.stdin.buffer).predict(torch.tensor([[[[0, 1.0]]]])))"
    assert subprocess.run([sys.executable, "-c", code], input=saved, capture_output=True).stdout.strip() == b"[1]"
