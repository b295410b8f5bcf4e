"""A model that cannot stand pixel noise is led to a threat that it can pass."""

import shlex

import pytest

import tss_ray as tss
from support.jobs import write_job
from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.certify import certify_and_report
from tss_ray.commands.certify import noise_scoring
from tss_ray.commands.certify.alternatives import alternatives
from tss_ray.config.job_file import read_job

HERE = ["batch_size=256", "channels_last=false"]
# Strong pixel noise changes the answer.
DELICATE = "shade = torch.where(images[:, :, 3:7, 3:7].flatten(1).std(dim=1) > 0.12, 1 - shade, shade)"


def offered(tmp_path, *overrides, **settings):
    """The jobs that the alternatives' overrides give, for images of 10 × 20."""
    path = write_job(tmp_path, 2, **settings)
    others = alternatives(read_job(path, overrides), (10, 20))
    return [read_job(path, [*overrides, *other.overrides]) for other in others]


def commands(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.lstrip().startswith("tss ")]


def test_a_pose_threat_keeps_its_ranges_and_a_shift_becomes_a_share(tmp_path):
    threat = {"rotation": [-2, 5], "scaling": 0.1, "shift": 1, "exposure": 0.2}
    (job,) = offered(tmp_path, "data.resize=[10, 20]", "radius=exposure", threat=threat)
    assert job.threat.model_dump(mode="json", exclude_defaults=True) == {
        "geometry": "camera",
        "rotation": [-2, 5],
        "scaling": [0.9, 1.1],
        "shift": {"down": [-0.1, 0.1], "right": [-0.1, 0.1]},
        "contrast": [0.8, 1.2],
    }
    assert job.wants_noise and job.noise["view"] == [10, 20]
    assert (job.data.resize, job.radius, job.out.name) == (None, None, "out-camera")


def test_of_a_list_each_kind_of_threat_gets_its_own_offer(tmp_path):
    threats = {"pose": {"rotation": 5}, "light": {"exposure": 0.3}, "fog": {"haze": 0.2}}
    camera, contrast = offered(tmp_path, threat=None, threats=threats)
    assert list(camera.threats) == ["pose"] and camera.threat.geometry == "camera"
    assert list(contrast.threats) == ["light"] and contrast.threat.keys == ["contrast"]


@pytest.mark.parametrize(
    "threat", [{"rotation": 5, "haze": 0.1}, {"shear": 5}, {"shift": 8}, {"exposure": [0, 1]}, {"l2": 0.1}]
)
def test_nothing_is_offered_that_would_drop_a_key_or_be_refused(tmp_path, threat):
    assert offered(tmp_path, threat=threat) == []


@pytest.mark.slow
def test_the_pilot_warns_before_the_votes_and_the_command_at_the_end_certifies(tmp_path, capsys):
    job = write_job(tmp_path, 2, DELICATE, noise={"pixel": 0.3})
    certify_and_report(JobArguments(job, HERE))
    printed = "".join(capsys.readouterr())
    first = tss.load(tmp_path / "out")
    assert first.summary["certified"] == 0 and "geometry" not in first.manifest["job"]["threat"]
    assert any('"geometry": "camera"' in warning for warning in first.manifest["pilot"]["warnings"])

    camera, *_, attack = commands(printed)
    assert attack[0] == "attack"
    second = tss.run(camera[1], camera[2:])
    assert second.summary["certified"] == 2 and second.manifest["job"]["threat"]["geometry"] == "camera"


@pytest.mark.slow
def test_a_search_that_finds_nothing_offers_contrast(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(noise_scoring, "_SECONDS_PER_NOISE", 0)
    allergic_to_noise = "shade = torch.where(images.flatten(1).sort().values.diff().amin(1) > 0, 1 - shade, shade)"
    job = write_job(tmp_path, 2, allergic_to_noise, threat={"exposure": 0.05}, noise="auto", max_samples=300)
    assert certify_and_report(JobArguments(job, HERE)) == 2
    contrast = commands(capsys.readouterr().out)[0]
    assert tss.run(contrast[1], contrast[2:]).summary["certified"] == 2
