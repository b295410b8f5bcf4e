import gzip
import hashlib
import pickle
import shutil
import struct
import tarfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tss_ray.data import cifar, mnist
from tss_ray.errors import InputError
from tss_ray.models.loaded import InputForm

DIGITS = np.random.default_rng(0).integers(0, 256, (4, 28, 28), np.uint8)
PHOTOS = np.random.default_rng(1).integers(0, 256, (2, 3072), np.uint8)


def write_idx(folder, suffix=".gz", labels=(7, 2, 1, 0)):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in (("t10k-images-idx3-ubyte", DIGITS), ("t10k-labels-idx1-ubyte", np.uint8(labels))):
        content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        (folder / (name + suffix)).write_bytes(gzip.compress(content) if suffix else content)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")])
def test_idx_sets_are_read_without_writing(name, folder, suffix, opened, tmp_path):
    write_idx(tmp_path / folder / "raw", suffix)
    before = sorted(tmp_path.rglob("*"))
    source = opened(name)
    assert torch.equal(source.read(2, InputForm()), torch.tensor(DIGITS[2:3]) / 255)
    assert source.labels(range(4), None, 10) == [7, 2, 1, 0]
    assert sorted(tmp_path.rglob("*")) == before
    assert len(pickle.dumps(source)) < DIGITS[0].nbytes
    assert pickle.loads(pickle.dumps(source)).digest(3) == source.digest(3) != source.digest(2)
    assert len(opened(name, root=f"{folder}/raw")) == 4


def test_fashion_mnist_never_reads_the_digits_files(opened, tmp_path):
    write_idx(tmp_path / "MNIST/raw")
    with pytest.raises(InputError, match="is missing"):
        opened("fashion-mnist", root="MNIST/raw")


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_truncated_idx_file_is_named(suffix, opened, tmp_path):
    write_idx(tmp_path / "MNIST/raw", suffix)
    path = tmp_path / f"MNIST/raw/t10k-images-idx3-ubyte{suffix}"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="t10k-images"):
        opened("mnist")


def test_labels_of_another_set_and_unknown_splits_are_refused(opened, tmp_path):
    write_idx(tmp_path / "MNIST/raw", labels=(1, 2, 3))
    with pytest.raises(InputError, match="do not belong"):
        opened("mnist")
    with pytest.raises(InputError, match="train and test"):
        opened("mnist", split="val")


@pytest.fixture
def served_mnist(mirror, monkeypatch):
    folder, url = mirror
    write_idx(folder)
    sums = {path.stem: md5(path) for path in folder.iterdir()}
    monkeypatch.setitem(mnist.IDX_SETS, "mnist", replace(mnist.IDX_SETS["mnist"], mirrors=(url + "x/", url), md5=sums))
    return folder


def test_mnist_is_downloaded_once_from_the_mirror_that_has_it(served_mnist, opened):
    assert len(opened("mnist")) == 4
    shutil.rmtree(served_mnist)
    assert opened("mnist").labels([0], None, 10) == [7]


def test_a_download_is_as_readable_as_its_folder(served_mnist, opened, tmp_path):
    (folder := tmp_path / "MNIST/raw").mkdir(parents=True)
    folder.chmod(0o750)
    opened("mnist")
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o640}


def test_a_bad_download_leaves_nothing(served_mnist, opened, tmp_path):
    (served_mnist / "t10k-images-idx3-ubyte.gz").write_text("<html>Sign in to the Wi-Fi</html>")
    with pytest.raises(InputError, match=r"404.*wrong checksum"):
        opened("mnist")
    assert not list((tmp_path / "MNIST/raw").iterdir())


def test_a_root_that_cannot_be_written_is_explained(served_mnist, opened, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be downloaded there"):
        opened("mnist", root="file")


def test_mnist_5k_splits_are_fixed_disjoint_and_balanced(opened):
    train, test = opened("mnist-5k", split="train"), opened("mnist-5k")
    assert (len(train), len(test)) == (4000, 1000)
    assert len({source.digest(i) for source in (train, test) for i in range(len(source))}) == 5000
    for source in (train, test):
        for indexes in (range(10), range(70), range(0, len(source), 10), range(3, len(source), 20)):
            assert Counter(source.labels(indexes, None, 10)) == dict.fromkeys(range(10), len(indexes) // 10)
    assert all(len(set(test.labels(range(0, 1000, every), None, 10))) >= 5 for every in range(1, 26))
    ink = [float(test.read(i, InputForm()).sum()) for i in range(100)]
    assert np.argmin(np.bincount(test.labels(range(100), None, 10), ink)) == 1  # the labels go with their images


def write_cifar(root, protocol=2):
    folder = root / "cifar-10-batches-py"
    folder.mkdir()
    for label, name in enumerate(["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]):
        (folder / name).write_bytes(pickle.dumps({b"data": PHOTOS, b"labels": [label, 9]}, protocol))
    return folder


@pytest.mark.parametrize("protocol", [2, 4])
def test_cifar10_batches(protocol, opened, tmp_path):
    write_cifar(tmp_path, protocol)
    source = pickle.loads(pickle.dumps(opened("cifar10")))
    assert torch.equal(source.read(1, InputForm()), torch.tensor(PHOTOS[1]).reshape(3, 32, 32) / 255)
    tutorial = ("plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    assert opened("cifar10", split="train").labels(range(0, 10, 2), tutorial, 10) == [1, 2, 3, 4, 5]
    assert source.labels([0, 1], tutorial[::-1], 10) == [9, 0]


def test_cifar10_is_downloaded_and_read_from_its_archive(mirror, monkeypatch, opened):
    folder, url = mirror
    with tarfile.open(folder / "cifar-10-python.tar.gz", "w:gz") as archive:
        for path in sorted(write_cifar(folder).iterdir(), reverse=True):
            archive.add(path, path.relative_to(folder))
    monkeypatch.setattr(cifar, "MIRRORS", (url,))
    monkeypatch.setattr(cifar, "MD5", md5(folder / "cifar-10-python.tar.gz"))
    source = opened("cifar10", split="train")
    assert source.labels(range(0, 10, 2), None, 10) == [1, 2, 3, 4, 5]
    assert torch.equal(source.read(8, InputForm()), torch.tensor(PHOTOS[0]).reshape(3, 32, 32) / 255)


def test_a_cifar10_batch_cannot_run_code(opened, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (write_cifar(tmp_path) / "test_batch").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(InputError, match=r"test_batch.*asks for pathlib"):
        opened("cifar10")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("home", ["val", "imagenet/val", "ILSVRC/Data/CLS-LOC/val"])
def test_imagenet_layouts(home, opened, write_images):
    write_images(f"{home}/n01443537/a.JPEG", f"{home}/n15075141/b.JPEG")
    assert opened("imagenet").labels([0, 1], None, 1000) == [1, 999]


def test_imagenet_that_is_missing_or_unsorted_is_explained(opened, write_images):
    with pytest.raises(InputError, match="cannot be downloaded"):
        opened("imagenet")
    write_images("val/ILSVRC2012_val_00000001.JPEG")
    with pytest.raises(InputError, match="not sorted into class folders"):
        opened("imagenet")
