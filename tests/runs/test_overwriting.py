"""No command writes over what a job reads."""

import shutil

import pytest
import torch

import tss_ray as tss
from support.jobs import write_job
from tss_ray.cli.bench import Effort, bench
from tss_ray.commands.export.classifier_format import METADATA
from tss_ray.runs.overwriting import refuse_to_overwrite

QUICK = {"batch_size": 64, "channels_last": False, "threat": {"brightness": 0.1}, "noise": {"brightness": 0.1}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two runs: one from a label table and an exported model, and one whose data is the folder that holds both."""
    folder = tmp_path_factory.mktemp("project")
    job = write_job(folder, 2, **QUICK)
    (folder / "labels.csv").write_text("path,label\nimages/0/000.png,0\nimages/1/001.png,1\n")
    (folder / "classes.txt").write_text("0\n1\n")
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(100, 2)).eval()
    batch = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(network, (torch.rand(2, 1, 10, 10),), dynamic_shapes=batch)
    torch.export.save(program, folder / "classifier.pt2")
    model = {"source": str(folder / "classifier.pt2"), "classes": str(folder / "classes.txt"), "trust": True}
    tss.run(job, model=model, data=str(folder / "labels.csv"))
    tss.run(job, [f"out={folder}/from-folder"])
    (folder / "link.csv").symlink_to("labels.csv")
    (folder / "images" / "notes.csv").write_text("index,camera\n0,left\n")
    return folder


@pytest.mark.parametrize(
    ("run", "name", "format", "role"),
    [
        ("out", "labels.csv", None, "data.source"),
        ("out", "images/../link.csv", None, "data.source"),
        ("out", "classifier.pt2", None, "model.source"),
        ("out", "classes.txt", None, "model.classes"),
        ("out", "job.yaml", "csv", "job file"),
        ("out", "out/run.json", "csv", "own files"),
        ("out", "out/results/part-000000.parquet", "csv", "own files"),
        ("from-folder", "net.py", "csv", "model.source"),
        ("from-folder", "images/notes.csv", None, "in the job's data.source"),
    ],
)
def test_an_export_leaves_inputs_alone(project, monkeypatch, run, name, format, role):
    monkeypatch.chdir(project)
    before = (project / name).read_bytes()
    with pytest.raises(tss.InputError, match=f"{role}.*will not be overwritten"):
        tss.load(run).export(name, format, force=True)
    assert (project / name).read_bytes() == before


def test_a_project_that_has_moved_keeps_its_label_table(project, tmp_path):
    moved = shutil.move(project, tmp_path / "moved")
    try:
        with pytest.raises(tss.InputError, match="will not be overwritten"):
            tss.load(moved / "out").export(moved / "labels.csv")
    finally:
        shutil.move(moved, project)


@pytest.mark.parametrize("name", ["rows.csv", "images/rows.csv", "images/rows.tsv"])
def test_an_earlier_export_is_replaced(project, name):
    for _ in range(2):
        tss.load(project / "from-folder").export(project / name)
    assert len((project / name).read_text().splitlines()) == 3


@pytest.mark.parametrize("name", ["job.yaml", "net.py"])
def test_a_benchmark_leaves_inputs_alone(project, name):
    with pytest.raises(tss.InputError, match="will not be overwritten"):
        bench([str(project / "job.yaml")], ["start-up"], Effort(1, 0, 1, False), "cpu", project / name)


@pytest.mark.parametrize("name", ["classifier.pt2", "network.onnx"])
def test_a_model_file_that_the_models_code_may_load_is_left_alone(project, name):
    (project / "network.onnx").write_bytes(b"\x08\x09\x12\x07pytorch")
    before = (project / name).read_bytes()
    with pytest.raises(tss.InputError, match=r"the job's code may load.*will not be overwritten"):
        tss.load(project / "from-folder").export(project / name)
    assert (project / name).read_bytes() == before


def test_an_earlier_export_of_the_classifier_may_be_replaced(project):
    program = torch.export.load(project / "classifier.pt2")
    torch.export.save(program, project / "earlier.pt2", extra_files={METADATA: "{}"})
    refuse_to_overwrite(project / "earlier.pt2", tss.load(project / "from-folder").manifest["job"])
    with pytest.raises(tss.InputError, match="will not be overwritten"):
        refuse_to_overwrite(project / "classifier.pt2", tss.load(project / "from-folder").manifest["job"])
