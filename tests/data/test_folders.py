import os
import re
import sys

import pytest

from tss_ray.errors import InputError
from tss_ray.models.loaded import InputForm


def names(source):
    return [source.name(i) for i in range(len(source))]


def test_images_are_listed_in_order_and_litter_is_skipped(opened, write_images, tmp_path):
    images = ["cat/B.JPG", "cat/a b.jpeg", "cat/bare", "cat/more/a.png", "cat 2/é.png"]
    litter = ["cat/._a.png", ".DS_Store", "cat/Thumbs.db", "__MACOSX/cat/a.png", ".ipynb_checkpoints/a.png", "a.txt"]
    write_images(*images[:-1], "cat 2/e\u0301.png", *litter)
    (tmp_path / "LICENSE").write_text("MIT")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    source = opened(".")
    assert names(source) == images
    assert [round(float(source.read(i, InputForm()).mean()) * 255) for i in range(5)] == [0, 1, 2, 3, 4]
    assert source.labels([0, 3, 4], None, 2) == [0, 0, 1]


def test_a_flat_folder_has_no_labels(opened, write_images):
    write_images("a.png", "b.png")
    assert opened(".").labels([0, 1], ("cat", "dog"), 2) == [None, None]


def test_a_selection_cannot_hide_a_label_out_of_range(opened, write_images):
    write_images("1/a.png", "2/a.png", "3/a.png")
    with pytest.raises(InputError, match="label 3"):
        opened(".").labels([0], None, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_escaped(opened, write_images):
    write_images(os.fsdecode(b"caf\xe9.png"))
    assert opened(".").name(0).encode() == rb"caf\udce9.png"
    assert opened(".").read(0, InputForm()).shape == (1, 6, 8)


def test_unreadable_images_keep_their_place(opened, write_images, tmp_path):
    write_images("a.png")
    (tmp_path / "b.png").symlink_to("gone.png")
    (tmp_path / "c.HEIC").write_bytes(b"ftypheic")
    source = opened(".")
    for index, name in ((1, "b.png"), (2, "c.HEIC")):
        with pytest.raises(InputError, match=name):
            source.read(index, InputForm())
    with pytest.raises(InputError, match=r"b\.png"):
        source.digest(1)


def test_the_digest_follows_the_bytes(opened, write_images, tmp_path, png):
    write_images("a.png", "b.png")
    source = opened(".")
    assert re.fullmatch("[0-9a-f]{16}", source.digest(0))
    assert source.digest(0) != source.digest(1)
    (tmp_path / "a.png").write_bytes(png(1))
    assert source.digest(0) == source.digest(1)


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("Train", "Test"), ("training_set", "test_set")])
def test_split_folders_are_not_classes(train, test, opened, write_images):
    write_images(f"{train}/cat/a.png", f"{test}/cat/b.png")
    assert names(opened(".")) == ["cat/b.png"]
    assert names(opened(".", split=train)) == ["cat/a.png"]
    with pytest.raises(InputError, match=f"splits {test}, {train}, not 'val'"):
        opened(".", split="val")


@pytest.mark.parametrize("classes", [("car", "train"), ("invalid", "valid"), ("bullet_train", "cat", "test_tube")])
def test_classes_may_sound_like_splits(classes, opened, write_images):
    write_images(*(f"{name}/a.png" for name in classes))
    assert opened(".").labels([0, 1], None, len(classes)) == [0, 1]


def test_empty_and_half_sorted_folders_are_refused(opened, write_images):
    with pytest.raises(InputError, match="holds no images"):
        opened(".")
    write_images("cat/a.png", "b.png")
    with pytest.raises(InputError, match=r"outside them \(b.png\)"):
        opened(".")
