from pathlib import Path

import pytest
import yaml

import tss_ray as tss
import tss_ray.demo
from support.jobs import run_tss


@pytest.mark.slow
def test_the_command_trains_certifies_and_writes_a_report(tmp_path):
    """The demo keeps a job file that it finds, so this runs its own job at a fraction of the size."""
    job = yaml.safe_load(Path(tss_ray.demo.__file__).with_name("job.yaml").read_text())
    job["train"] |= {"epochs": 1, "warmup_epochs": 0}
    job["data"]["limit"] = 5
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"engine": "local", "max_samples": 3000}))
    status, output = run_tss("demo", "--out", tmp_path)
    assert status == 0 and "Certified accuracy" in output, output
    assert len(tss.load(tmp_path).table) == 5 and "rotation" in (tmp_path / "report.html").read_text(encoding="utf-8")
