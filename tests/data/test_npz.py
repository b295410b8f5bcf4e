import pickle
import tracemalloc

import numpy as np
import pytest
import torch

from tss_ray.errors import InputError
from tss_ray.models.loaded import InputForm

X = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), np.uint8)
Y = np.array([2, 0, 1])


@pytest.fixture
def saved(opened, tmp_path):
    def save(arrays, **settings):
        np.savez_compressed(tmp_path / "a.npz", **arrays)
        return opened("a.npz", **settings)

    return save


FORMS = {
    "usual": {"images": X, "labels": Y},
    "channels first": {"X": X.transpose(0, 3, 1, 2), "y": Y},
    "keras": {"x_train": X[::-1], "y_train": Y[::-1], "x_test": X, "y_test": Y[:, None]},
    "medmnist": {"test_images": X, "test_labels": Y, "val_images": X[::-1], "val_labels": Y[::-1]},
    "unnamed": {"arr_0": X, "arr_1": Y},
    "floats": {"data": (X / 255).astype(">f8"), "target": Y.astype(float)},
    "wide integers, one-hot": {"x": X.astype(int), "y": np.eye(3)[Y]},
    "names": {"x": X, "y": np.array(["eel", "cat", "dog"])},
    "class names": {"x": X, "y": 2 - Y, "classes": np.array(["eel", "dog", "cat"])},
}


@pytest.mark.parametrize("arrays", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_images_and_labels(arrays, saved):
    source = pickle.loads(pickle.dumps(saved(arrays)))
    for index in (2, 0):
        torch.testing.assert_close(source.read(index, InputForm()), torch.tensor(X[index]).permute(2, 0, 1) / 255)
    assert source.labels(range(3), ("cat", "dog", "eel"), 3) == [2, 0, 1]


def test_gray_images_without_labels(saved):
    source = saved({"scans": X[..., 0]})
    assert torch.equal(source.read(1, InputForm(3)), torch.tensor(X[1, ..., 0]).expand(3, 6, 8) / 255)
    assert source.labels([1], None, 3) == [None]


def test_labels_follow_the_split_of_the_named_images(saved):
    assert saved(FORMS["keras"], image_column="x_train").labels(range(3), None, 3) == [1, 0, 2]


def test_one_nan_costs_one_image(saved):
    images = X / 255
    images[1, 0, 0, 0] = np.nan
    source = saved({"x": images})
    assert source.read(2, InputForm()).shape == (3, 6, 8)
    with pytest.raises(InputError, match=r"a\.npz/x/1 holds NaN"):
        source.read(1, InputForm())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X.astype(float)}, "0–255"),
        ({"x": X / 127.5 - 1}, "already normalised"),
        ({"x": X.astype(np.uint16) * 16}, "scale is unknown"),
        ({"x": X.astype(object)}, "pickled"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X.reshape(3, -1)}, r"shape \[3, 144\]"),
        ({"x": X[0]}, "which axis"),
        ({"x": X[:, :3]}, "which axis"),
        ({"x": np.asfortranarray(X)}, "Fortran"),
        ({"x": X, "y": Y[:2]}, "3 images to label"),
        ({"x": X, "y": np.ones((3, 3))}, "not one-hot"),
        ({"x": X, "breed": Y}, "label_column"),
        ({"x_train": X, "y_train": Y}, "data.split"),
        ({"x_test": X, "y_train": Y}, "label_column"),
    ],
)
def test_unclear_archives_are_refused(arrays, message, saved):
    with pytest.raises(InputError, match=message):
        saved(arrays)


def test_a_damaged_archive_is_refused_when_opened(opened, tmp_path):
    np.savez(tmp_path / "a.npz", x=X)
    (tmp_path / "a.npz").write_bytes((tmp_path / "a.npz").read_bytes().replace(X[2].tobytes(), X[1].tobytes()))
    with pytest.raises(InputError, match="CRC"):
        opened("a.npz")


def test_memory_does_not_grow_with_the_archive(opened, tmp_path):
    np.savez(tmp_path / "a.npz", x=np.broadcast_to(np.arange(250, dtype=np.uint8)[:, None, None], (250, 400, 400)))
    tracemalloc.start()
    try:
        source = opened("a.npz")
        assert [round(float(source.read(i, InputForm()).max()) * 255) for i in (0, 100, 249)] == [0, 100, 249]
        assert tracemalloc.get_traced_memory()[1] < 10_000_000  # of 40 MB
    finally:
        tracemalloc.stop()
