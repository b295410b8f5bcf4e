"""Hugging Face's saved folders, WebDataset's shards, and the layouts that are only named."""

import io
import pickle
import tarfile

import pytest

from tss_ray import InputError
from tss_ray.models import InputForm


def shades(source):
    return [round(float(source.read(index, InputForm()).mean()) * 255) for index in range(len(source))]


@pytest.fixture
def write_tar(tmp_path):
    def write(name, files):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(tmp_path / name, "w") as archive:
            for path, content in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))

    return write


def test_a_saved_dataset_brings_its_split_and_names(tmp_path, opened, png):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["owl", "elk"]))
    columns = {"image": [{"bytes": png(shade), "path": None} for shade in range(5)], "label": [0, 1, 1, -1, 0]}
    whole = datasets.Dataset.from_dict(columns, features)
    splits = datasets.DatasetDict(train=whole.select([4]), test=whole)
    splits.save_to_disk(tmp_path / "saved", num_shards={"train": 1, "test": 2})

    source = pickle.loads(pickle.dumps(opened("saved")))
    assert shades(source) == [0, 1, 2, 3, 4] and shades(opened("saved", split="train")) == [4]
    assert source.labels(range(5), ("elk", "owl"), 2) == [1, 0, 0, None, 1]
    (tmp_path / "saved/test/data-00001-of-00002.arrow").unlink()
    with pytest.raises(InputError, match="data-00001-of-00002"):
        opened("saved")


def test_tar_shards_of_one_split(opened, png, write_tar):
    write_tar("set/val-10.tar", {"./x/c.png": png(3), "./x/c.json": b'{"label": 0, "width": 8}'})
    write_tar("set/val-9.tar", {"a.cls": b"2\n", "a.png": png(1), "b.PNG": png(2), "b.cls": b"1", "README.md": b""})
    write_tar("set/train-0.tar", {"d.png": png(4), "d.cls": b"0"})
    source = pickle.loads(pickle.dumps(opened("set", split="val")))
    assert shades(source) == [1, 2, 3] and source.labels(range(3), None, 3) == [2, 1, 0]
    assert source.name(0) == "val-9.tar/a.png"


def test_a_tar_never_loses_labels_or_images_in_silence(tmp_path, opened, png, write_tar):
    for files, message in [
        ({"cat/a.png": png(), "dog/b.png": png()}, "Unpack an archive of class folders"),
        ({"a.png": png(), "a.cls": b"1", "b.npy": b"", "b.cls": b"0"}, "b has a label but no image"),
        ({"a.png": png(), "a.mask.png": png(), "a.cls": b"1"}, "several images"),
    ]:
        write_tar("a.tar", files)
        with pytest.raises(InputError, match=message):
            opened("a.tar")
    write_tar("a.tar", {"a.png": png(), "a.cls": b"1", "b.png": png(), "b.cls": b"0"})
    (tmp_path / "a.tar").write_bytes((tmp_path / "a.tar").read_bytes()[: 4 * tarfile.BLOCKSIZE])
    with pytest.raises(InputError, match="truncated"):
        opened("a.tar")


@pytest.mark.parametrize(
    ("file", "message"),
    [("a.tar.gz", "unpack it"), ("a.tfrecord-00000-of-00001", "TFRecord"), ("a.h5", "HDF5"), ("data.mdb", "LMDB")],
)
def test_other_layouts_are_named(tmp_path, opened, file, message):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / file).write_bytes(b"x")
    for source in ("set", f"set/{file}"):
        with pytest.raises(InputError, match=message):
            opened(source)
