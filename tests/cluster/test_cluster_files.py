"""The files that start clusters, checked without asking any cloud."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from tss_ray.cluster.capacity import autoscaler_limits
from tss_ray.config.job_file import read_job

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
    assert all("ubuntu-22.04/latest" in each["node_config"]["ImageId"] for each in (head, worker))
    passing, reading = json.loads((ROOT / "deploy" / "head-policy.json").read_text())["Statement"]
    assert passing["Resource"].endswith(worker["node_config"]["IamInstanceProfile"]["Name"])
    assert reading["Resource"].partition(":parameter")[2].removesuffix("*") in worker["node_config"]["ImageId"]
    assert all((ROOT / source).is_file() for source in config["file_mounts"].values())


@pytest.mark.parametrize(("most", "limits"), [(8, {"CPU": 32, "GPU": 8}), (3, {"CPU": 12, "GPU": 3})])
def test_the_head_knows_how_far_the_cluster_may_grow(tmp_path, monkeypatch, most, limits):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert autoscaler_limits() == {}
    config = prepare_config(yaml.safe_load((ROOT / "ray_cluster.yaml").read_text())) | {"max_workers": most}
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))  # as `ray up` does
    assert autoscaler_limits() == limits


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
    assert images == {f"my-registry.example/tss-ray:{PROJECT['version']}"}
