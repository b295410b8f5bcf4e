"""What needs no server. The rest is in tests/cluster/inside/s3.py."""

import pickle
from pathlib import Path

import pytest

import tss_ray as tss
from support.jobs import write_job
from tss_ray.config.job_file import read_job
from tss_ray.storage import as_place
from tss_ray.storage import s3_requests as s3


def test_an_address_keeps_its_form_through_a_job(tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", "s3://b")
    job = write_job(tmp_path, out="s3://b/my runs/é/", data={"source": "cifar10", "root": "$BUCKET/sets"})
    read = read_job(job, ["model.weights=s3://b/w.pt"])
    assert (read.out.path, read.data.root.path) == ("b/my runs/é", "b/sets")
    assert read.as_json()["out"] == "s3://b/my runs/é" and read.model.weights == "s3://b/w.pt"
    assert read_job(read) == pickle.loads(pickle.dumps(read)) == read
    assert str(as_place(Path("s3://b/a")) / "../c.csv") == "s3://b/c.csv"
    assert pickle.loads(pickle.dumps(as_place("s3://b/a::b") / "c")).path == "b/a::b/c"


@pytest.mark.parametrize("out", ["s3://key:hunter2@b/a", "s3://b/a?secret_key=hunter2", "s3://", "gs://hunter2/a"])
def test_other_addresses_are_refused_without_being_quoted(tmp_path, out):
    with pytest.raises(tss.InputError, match=r"out: .*s3://BUCKET/PREFIX") as refusal:
        read_job(write_job(tmp_path, images=2, out=out))
    assert "hunter2" not in str(refusal.value)


def test_a_named_endpoint_is_not_asked_for_a_region(monkeypatch):
    monkeypatch.setattr(s3.arrow, "resolve_s3_region", lambda _: pytest.fail("asked"))
    monkeypatch.setattr(s3.arrow, "S3FileSystem", dict)
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    made = s3._connect.__wrapped__("b", "http://127.0.0.1:8333/", (), 0)
    assert (made["region"], made["scheme"], made["endpoint_override"]) == ("us-east-1", "http", "127.0.0.1:8333")
