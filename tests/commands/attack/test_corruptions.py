import pickle

import numpy as np
import pytest
from PIL import Image

import tss_ray as tss
from support.jobs import write_job
from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.attack import attack_and_report
from tss_ray.data import DataSpec, open_source
from tss_ray.data.corruptions import Corruptions, find_corruptions
from tss_ray.models import InputForm

LABELS = [0, 0, 1, 1]
# Glare turns the dark class light from severity 3, and dust changes no answer.
SHADES = {
    "glare": lambda label, severity: 200 if label else 30 + 40 * severity,
    "dust": lambda label, _: 60 + 130 * label,
}
EXPECTED = {("dust", n): 1.0 for n in range(1, 6)} | {("glare", n): 1.0 if n < 3 else 0.5 for n in range(1, 6)}


def write_arrays(folder):
    folder.mkdir(parents=True)
    np.save(folder / "labels.npy", np.array(LABELS * 5, np.uint8))
    for name, shade in SHADES.items():
        images = [
            np.full((10, 10, 3), shade(label, severity), np.uint8) for severity in range(1, 6) for label in LABELS
        ]
        np.save(folder / f"{name}.npy", np.stack(images))


def write_folders(folder, category=""):
    for name, severity in EXPECTED:
        for index, label in enumerate(LABELS):
            path = folder / (category and f"{category} {name}") / name / str(severity) / str(label) / f"{index}.JPEG"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (10, 10), (SHADES[name](label, severity),) * 3).save(path, "JPEG")


@pytest.fixture
def measure(tmp_path):
    job = write_job(tmp_path, 4, attack={"methods": [], "corruptions": "c"})

    def run(*overrides):
        status = attack_and_report(JobArguments(job, list(overrides)))
        return status, tss.load(tmp_path / "out" / "attack")

    return run


@pytest.mark.parametrize(
    "write",
    [
        write_arrays,
        lambda folder: write_arrays(folder / "CIFAR-10-C"),
        write_folders,
        lambda folder: write_folders(folder, category="kind of"),
    ],
)
@pytest.mark.slow
def test_accuracy_by_corruption_and_severity(tmp_path, measure, capsys, write):
    write(tmp_path / "c")
    (tmp_path / "c" / "._glare.npy").write_bytes(b"litter")
    status, run = measure()
    for model in ("smoothed", "plain"):
        assert {(each["name"], each["severity"]): each[model] for each in run.summary["corruptions"]} == EXPECTED
    assert status == 0 and run.summary["empirical_accuracy"] is None
    assert set(run.table["verdict"].to_pylist()) == {"not attacked"}
    assert "mean accuracy 85.0% smoothed, 85.0% plain" in capsys.readouterr().out


def test_names_severities_and_the_data_selection_narrow_it(tmp_path, measure):
    write_arrays(tmp_path / "c")
    _, run = measure("attack.corruption_names=glare", "attack.severities=5", "data.limit=2", "attack.models=plain")
    assert run.summary["corruptions"] == [{"name": "glare", "severity": 5, "plain": 0.0}]


def test_a_missing_file_costs_its_image_until_it_is_back(tmp_path, measure):
    write_folders(tmp_path / "c")
    lost = (tmp_path / "c/glare/2/1/3.JPEG").rename(tmp_path / "lost")
    status, run = measure()
    assert status == 1 and "glare/2/1/3.JPEG cannot be read" in run.table["reason"][3].as_py()
    lost.rename(tmp_path / "c/glare/2/1/3.JPEG")
    assert measure()[0] == 0


def test_other_files_are_not_mixed_into_a_run(tmp_path, measure):
    write_arrays(tmp_path / "c")
    measure("data.limit=1")
    np.save(tmp_path / "c/dust.npy", np.zeros((20, 10, 10, 3), np.uint8))
    with pytest.raises(tss.InputError, match=r"results of another job.*dust/1"):
        measure()


@pytest.mark.parametrize(
    ("file", "array", "message"),
    [
        ("dust.npy", np.zeros((4, 10, 10, 3), np.uint8), "not 5 severities"),
        ("dust.npy", np.zeros((20, 10, 10, 3), np.float32), "not uint8"),
        ("dust.npy", np.array([{}] * 20), "dust.npy cannot be read"),
        ("labels.npy", np.zeros(50, np.uint8), "data must be the set that was corrupted"),
        ("labels.npy", np.repeat(LABELS, 5), "does not repeat its labels"),
        ("labels.npy", np.full(20, 7), "has the label 7"),
    ],
)
def test_arrays_of_another_form_are_refused(tmp_path, measure, file, array, message):
    write_arrays(tmp_path / "c")
    np.save(tmp_path / "c" / file, array)
    with pytest.raises(tss.InputError, match=message):
        measure()


def test_what_is_not_there_is_named(tmp_path, measure):
    with pytest.raises(tss.InputError, match="is not a folder"):
        measure()
    write_arrays(tmp_path / "c")
    with pytest.raises(tss.InputError, match="did you mean glare"):
        measure("attack.corruption_names=[glair]")
    (tmp_path / "c/labels.npy").unlink()
    with pytest.raises(tss.InputError, match=r"beside labels\.npy"):
        measure()


def test_labels_follow_the_clean_sets_names_and_pixels_stay_out_of_pickles(tmp_path):
    write_arrays(tmp_path / "c")
    np.savez(tmp_path / "clean.npz", x=np.zeros((4, 10, 10), np.uint8), y=LABELS, class_names=["dark", "light"])
    clean = open_source(DataSpec.parse(tmp_path / "clean.npz"))
    opened = Corruptions.open(find_corruptions(tmp_path / "c", ["glare"], [2]), clean, range(4), ("light", "dark"), 2)
    assert opened.labels == {0: 1, 1: 1, 2: 0, 3: 0}
    assert len(sent := pickle.dumps(opened)) < 2000
    assert pickle.loads(sent).sets["glare", 2].read(0, InputForm()).unique().tolist() == pytest.approx([110 / 255])
