from pathlib import Path

import yaml

from tss_ray.config.job_file import read_job
from tss_ray.demo import setup
from tss_ray.models import load_model


def test_the_demo_trains_its_job_once_and_keeps_the_users_edits(tmp_path):
    job = yaml.safe_load((Path(setup.__file__).parent / "job.yaml").read_text())
    job["train"] |= {"epochs": 2, "data": {"source": "mnist-5k", "limit": 100}}
    (tmp_path / "job.yaml").write_text(text := yaml.safe_dump(job))
    first, second = [], []
    assert setup.set_up(tmp_path, first.append) == setup.set_up(tmp_path, second.append) == tmp_path / "job.yaml"
    assert first[0].startswith("Training small_cnn on 100 images") and second == first[-1:]
    assert (tmp_path / "job.yaml").read_text() == text
    assert load_model(read_job(tmp_path / "job.yaml").model).class_names == tuple("0123456789")
