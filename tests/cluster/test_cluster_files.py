"""The files that start clusters, checked without asking any cloud."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from tss_ray.runs.job_file import read_job

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ALLOWED = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}


def test_the_aws_file_fits_rays_schema_and_keeps_the_dashboard_closed():
    config = prepare_config(yaml.safe_load((ROOT / "ray_cluster.yaml").read_text()))
    validate_config(config)
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config(config | {"max_wrokers": 1})
    assert "0.0.0.0" not in str(config) and "ray-wheels" not in str(config)  # both are in Ray's defaults
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1] and config["auth_mode"] == "token"
    head, worker = (config["available_node_types"][name] for name in (config["head_node_type"], "gpu"))
    assert "GPU" not in head["resources"] and worker["resources"]["GPU"] == 1
    assert worker["min_workers"] == 0 < worker["max_workers"] <= config["max_workers"]
    assert all((ROOT / source).is_file() for source in config["file_mounts"].values())


@pytest.mark.parametrize("file", ["ray_cluster.yaml", "deploy/Dockerfile"])
def test_pinned_versions_are_ones_that_the_package_allows(file):
    pins = dict(re.findall(r"'(\w+)==([\d.]+)'", (ROOT / file).read_text()))
    assert set(pins) == {"ray", "torch"} and all(version in ALLOWED[name] for name, version in pins.items())


def test_the_kuberay_example_holds_a_valid_job_and_matching_versions():
    files, rayjob = yaml.safe_load_all((ROOT / "deploy" / "rayjob.yaml").read_text())
    job, cluster = read_job(yaml.safe_load(files["data"]["job.yaml"])), rayjob["spec"]["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    assert str(job.out).startswith("s3://") and job.workers == workers["maxReplicas"]
    assert cluster["rayVersion"] in ALLOWED["ray"] and cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"rayproject/ray:{cluster['rayVersion']}-" in (ROOT / "deploy" / "Dockerfile").read_text()
    images = {group["template"]["spec"]["containers"][0]["image"] for group in (cluster["headGroupSpec"], workers)}
    assert images == {f"tss-ray:{PROJECT['version']}"}
