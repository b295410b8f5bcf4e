"""`attack.software`: other software's changes, and that what they show stays a measurement."""

import io
import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import tss_ray as tss
from support.camera_job import write_camera_job
from support.jobs import write_job
from tss_dashboards.blocks import Note, Table
from tss_dashboards.report import sections
from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.attack import attack_and_report
from tss_ray.cli.report_runs import find_runs
from tss_ray.commands.attack import software
from tss_ray.commands.attack.measurement import points_to_try
from tss_ray.commands.attack.software import changed_by, check_usable
from tss_ray.config.software_section import Software
from tss_ray.sampling.streams import NoiseStream
from tss_ray.threats.threat import Threat

# JPEG at quality 1 turns the gentle slope into steps, which this model cannot stand.
HATES_STEPS = "margin = margin - 1e3 * (images.diff(dim=3).mean(dim=(1, 2)).std(dim=1) > 0.012)"
SETTINGS = {"starts": 4, "methods": "random", "software": [{"bits": 8}, {"jpeg": 1}], "software_points": 3}


def waves(channels=3):
    down, right = np.mgrid[:60, :81]
    planes = [0.5 + 0.2 * np.sin(down / 7 + phase) + 0.2 * np.cos(right / 9 - phase) for phase in range(channels)]
    return torch.tensor(np.array(planes), dtype=torch.float32)


def changed(entry, image, geometry=None, **values):
    allowed = {key: 0.1 if key == "shift" else [value, value] for key, value in values.items()}
    threat = Threat.parse(allowed | {"geometry": geometry})
    return changed_by(Software.parse(entry), image, threat, threat.point(values))


def report_blocks(out, kind):
    runs, _ = find_runs([str(out)])
    return [block for section in sections(runs) for block in section.blocks if isinstance(block, kind)]


@pytest.mark.parametrize(
    ("geometry", "values"),
    [
        ("camera", {"rotation": 35, "scaling": 1.3, "shift": (0.08, -0.05), "brightness": 0.1, "contrast": 0.8}),
        ("affine", {"gamma": 1.5, "rotation": -35, "scaling": 0.9, "shear": 10, "shift": (4.5, -3)}),
        ("paper", {"rotation": 35}),
        ("paper", {"scaling": 1.3}),
    ],
)
@pytest.mark.slow
def test_torchvision_moves_a_smooth_picture_as_our_transform_does(geometry, values):
    ours = tss.transform(waves(), geometry=geometry, **values)
    errors = {
        warp: (changed(warp, waves(), geometry, **values) - ours)[:, 18:42, 28:53].abs().max()
        for warp in ("bilinear", "nearest")
    }
    assert errors["bilinear"] < 0.001  # half a pixel off would be 0.01
    assert 0.005 < errors["nearest"] < 0.04


@pytest.mark.slow
def test_torchvision_leaves_black_corners_where_the_camera_mirrors():
    assert changed("nearest", waves(), "camera", rotation=30)[:, 0, 0].max() == 0
    assert changed({"bits": 8}, waves(), "camera", rotation=30)[:, 0, 0].min() > 0.05


@pytest.mark.parametrize("channels", [1, 3])
def test_rounding_and_jpeg_come_last_and_clip(channels):
    levels = ((waves(channels) + 0.3).clamp(0, 1) * 255).round()
    assert torch.equal(changed({"bits": 8}, waves(channels), brightness=0.3), levels / 255)
    file = io.BytesIO()
    Image.fromarray(levels.byte().permute(1, 2, 0).squeeze().numpy()).save(file, "JPEG", quality=20)
    compressed = (changed({"jpeg": 20}, waves(channels), brightness=0.3) * 255).round()
    assert compressed.shape == levels.shape and not torch.equal(compressed, levels)
    assert np.array_equal(compressed.permute(1, 2, 0).squeeze(), Image.open(file))


@pytest.mark.parametrize("allowed", [{"rotation": [-5, 9]}, {"rotation": 9, "shift": 2, "translation": 3, "l2": 1}])
def test_the_points_lie_in_the_threat_and_begin_at_its_corners(allowed):
    threat = Threat.parse(allowed)
    points = points_to_try(threat, 4, NoiseStream.for_image(waves(), 0, torch.device("cpu")))
    assert threat.holding(points).all()
    assert np.isin(points["rotation"], threat["rotation"]).tolist() == [True, True, False, False]


@pytest.mark.slow
def test_a_changed_answer_is_reported_and_breaks_nothing(tmp_path, capsys):
    require = {"certified_accuracy": 0.5, "empirical_accuracy": 0.5}
    job = write_camera_job(
        tmp_path, HATES_STEPS, noise={"rotation": 3, "pixel": 0.01}, attack=SETTINGS, require=require
    )
    out = tmp_path / "out"
    tss.run(job)

    # Alone, it does not stand in for the attack, nor take its place.
    with pytest.raises(tss.InputError, match="needs an attack"):
        tss.attack(job, ["attack.methods=[]"])
    alone = tss.attack(job, ["attack.methods=[]", "require=null"])
    assert alone.out == out / "software" and not (out / "attack").exists()
    assert alone.summary["empirical_accuracy"] is None
    assert "tss attack has yet to test" in tss.load(out).export_faults()["require"]
    assert sum(table.title == "Under other software" for table in report_blocks(out, Table)) == 1
    rounded, _, compressed, _ = alone.table["software"][0].as_py()
    assert (rounded["outcome"], compressed["outcome"], compressed["prediction"]) == ("kept", "changed", 1)
    assert abs(json.loads(compressed["point"])["rotation"]) <= 10

    # It may be added to a finished attack, whose rows stay.
    without = tss.attack(job, ["attack.software=null"])
    assert without.summary["software"] is None
    assert attack_and_report(JobArguments(job, [])) == 0
    attack, printed = tss.load(out / "attack"), " ".join(capsys.readouterr().out.split())
    assert attack.table == without.table and attack.summary["software"] == alone.summary["software"]
    assert "8 bits smoothed: 1 of 1 certified images kept their answer (1 of all 2 kept it)" in printed
    assert "JPEG 1 smoothed: 0 of 1 certified images kept their answer, 1 changed" in printed
    assert "The certificate does not cover" in printed and "BROKEN" not in printed

    run = tss.load(out)
    assert run.broken_certificates == run.summary["unmet"] == run.export_faults() == {}
    (table,) = [table for table in report_blocks(out, Table) if table.title == "Under other software"]
    assert ["JPEG 1", "smoothed", "1", "0", "0", "1", "0"] in table.rows
    notes = report_blocks(out, Note)
    assert any("The certificate does not cover" in note.text for note in notes)
    assert not any(note.tone == "alarm" for note in notes)


def test_an_error_in_the_measurement_leaves_the_attack_and_the_export_alone(tmp_path, monkeypatch):
    settings = {"threat": {"brightness": 0.1}, "noise": {"brightness": 0.1}, "require": {"empirical_accuracy": 1}}
    job = write_job(tmp_path, 2, attack=SETTINGS, **settings)
    tss.run(job)
    monkeypatch.setattr(software, "_through_jpeg", lambda levels, quality: levels // (1 if levels.max() > 128 else 0))
    assert attack_and_report(JobArguments(job, [])) == 1
    summary = tss.load(tmp_path / "out" / "attack").summary
    assert (summary["software"]["errors"], summary["errors"], summary["empirical_accuracy"]) == (1, 0, 1)
    assert tss.load(tmp_path / "out").export_faults() == {}


@pytest.mark.parametrize("methods", [[], ["random"]])
@pytest.mark.slow
def test_in_a_list_each_threat_gets_the_steps_that_suit_it(tmp_path, methods):
    threats = {"pose": {"shift": 0.5}, "light": {"brightness": 0.1}}
    attack = SETTINGS | {"methods": methods, "software": ["nearest", {"warp": "bilinear", "bits": 8}]}
    run = tss.attack(write_job(tmp_path, 2, threat=None, threats=threats, attack=attack))
    results = {name: summary["software"]["results"] for name, summary in run.summary["threats"].items()}
    assert [result["name"] for result in results["pose"][::2]] == ["nearest warp", "bilinear warp, 8 bits"]
    assert [(result["name"], result["all"]["kept"]) for result in results["light"]] == [("8 bits", 2)] * 2
    assert sum(table.title == "Under other software" for table in report_blocks(tmp_path / "out", Table)) == 2


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("jpeg", r"'jpeg' is unknown; write nearest, bilinear, \{bits: 8\} or \{jpeg: 75\}"),
        ("{jpeg: 101}", r"attack\.software.*jpeg.*100"),
        ("{bits: 4}", r"attack\.software.*bits.*8"),
        ("[{}]", "is empty"),
        ("nearest", "a warp needs a threat with rotation"),
    ],
)
def test_bad_settings_are_refused(tmp_path, value, message):
    with pytest.raises(tss.InputError, match=message):
        tss.attack(write_job(tmp_path, 2, threat={"brightness": 0.1}), [f"attack.software={value}"])


def test_what_the_libraries_cannot_do_is_refused_before_the_attack(tmp_path, monkeypatch):
    with pytest.raises(tss.InputError, match="gray or RGB images, and these have 4 channels"):
        check_usable([Software(jpeg=75)], channels=4)
    job = write_job(tmp_path, 2)
    monkeypatch.setitem(sys.modules, "torchvision.transforms", None)
    monkeypatch.setattr(software.features, "check", lambda feature: False)
    for value, message in (("nearest", "needs torchvision"), ("{jpeg: 75}", "no JPEG codec")):
        with pytest.raises(tss.InputError, match=message):
            tss.attack(job, [f"attack.software={value}"])
    assert not (tmp_path / "out").exists()
