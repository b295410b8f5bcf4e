import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tss_ray.commands.train.batches import Batches
from tss_ray.data import parquet
from tss_ray.errors import InputError
from tss_ray.models.loaded import InputForm


@pytest.fixture
def write_shard(tmp_path, png):
    def write(name, shades, labels=None, classes=None, **options):
        images = [{"bytes": png(shade), "path": f"{shade}.png" if shade else None} for shade in shades]
        table = pa.table({"image": images, "label": labels or [0] * len(shades)})
        if classes:
            features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": classes}}
            table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, tmp_path / name, **options)

    return write


def shades(source, indexes=None):
    with ThreadPoolExecutor(4) as pool:
        images = pool.map(lambda i: source.read(i, InputForm()), indexes or range(len(source)))
    return [round(float(image.mean()) * 255) for image in images]


def test_class_names_come_from_the_metadata_and_minus_one_is_unlabelled(write_shard, opened):
    write_shard("a.parquet", [0, 5, 9], [0, -1, 1], ["dog", "cat"])
    source = opened("a.parquet")
    assert source.labels(range(3), ("cat", "dog", "eel"), 3) == [1, None, 0]
    assert [source.name(0), source.name(1)] == ["a.parquet/0", "5.png"]


def test_rows_are_read_in_any_order_from_threads_and_after_pickling(write_shard, opened):
    write_shard("a.parquet", range(200), row_group_size=70)
    source = opened("a.parquet")
    order = np.random.default_rng(0).permutation(200).tolist()
    assert shades(source, order) == order
    assert b"PNG" not in pickle.dumps(source)
    assert shades(pickle.loads(pickle.dumps(source))) == list(range(200))


def test_the_threads_of_a_training_do_not_start_a_row_group_again_for_each_image(write_shard, opened, monkeypatch):
    write_shard("a.parquet", range(240), row_group_size=60)
    opening, groups = parquet._batches, []
    monkeypatch.setattr(parquet, "_batches", lambda *given: groups.append(given[-1]) or opening(*given))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    batches = Batches(opened("a.parquet"), dict.fromkeys(range(240), 0), InputForm(1, (4, 4)), 240, 0, print)
    (batch,) = batches.between(0, 1, lambda: None)
    assert len(batch.images) == 240 and len(groups) <= 16


@pytest.mark.parametrize(
    "pattern", ["data/{}-0000{}-of-00002.parquet", "{}_{}.parquet", "default/{}/{}.parquet", "cifar10-{}-{}.parquet"]
)
def test_shards_are_chosen_by_split_in_numeric_order(pattern, write_shard, opened, write_images):
    for split, number in (("test", 10), ("test", 2), ("train", 1), ("train", 3)):
        write_shard("cifar10/" + pattern.format(split, number), [number])
    write_images("cifar10/banner.png")
    assert shades(opened("./cifar10")) == shades(opened("cifar10")) == [2, 10]
    assert shades(opened("./cifar10", split="train")) == [1, 3]
    with pytest.raises(InputError, match="splits test, train"):
        opened("./cifar10", split="validation")


def test_a_runs_results_do_not_hide_a_folder_of_images(write_shard, opened, write_images):
    write_images("a.png")
    write_shard("runs/test/results/part-0.parquet", [7])
    assert shades(opened(".")) == [0]


def test_plain_bytes_paths_and_named_labels(opened, tmp_path, png, write_images):
    write_images("a.png", "b.png")
    pq.write_table(
        pa.table({"photo": [png(4), None], "path": ["b.png", "a.png"], "class": ["y", "x"]}), tmp_path / "a.parquet"
    )
    source = opened("a.parquet")
    assert (shades(source, [0]), source.labels([0, 1], None, 2)) == ([4], [1, 0])
    with pytest.raises(InputError, match=r"a\.parquet/1 has no image"):
        source.read(1, InputForm())
    assert shades(opened("a.parquet", image_column="path")) == [1, 0]


def test_memory_does_not_grow_with_a_row_group(opened, tmp_path):
    cells = [np.random.default_rng(row).bytes(50_000) for row in range(600)]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet", write_batch_size=8)
    before = pa.total_allocated_bytes()
    source = opened("a.parquet")
    for row in range(0, 600, 50):
        source.digest(row)
        assert pa.total_allocated_bytes() - before < 10_000_000  # of 30 MB


@pytest.mark.parametrize("shards", [("a/test-0", "b/test-0"), ("cifar10-test", "cifar100-test")])
def test_two_data_sets_are_never_merged(shards, write_shard, opened):
    for shard in shards:
        write_shard(f"{shard}.parquet", [1])
    with pytest.raises(InputError, match="several data sets"):
        opened(".")


def test_unclear_files_are_refused(write_shard, opened, tmp_path):
    write_shard("test-0.parquet", [1], [0], ["cat", "dog"])
    write_shard("test-1.parquet", [1], [0], ["dog", "cat"])
    with pytest.raises(InputError, match="other columns or class names"):
        opened(".")
    for labels, message in (([2], "only 2 classes"), ([0.5], "one whole number"), ([[0, 1]], "one whole number")):
        write_shard("a.parquet", [1], labels, ["cat", "dog"])
        with pytest.raises(InputError, match=message):
            opened("a.parquet")
    pq.write_table(pa.table({"pixels": [[1, 2]]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="image_column"):
        opened("a.parquet")
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"a\.parquet cannot be read"):
        opened("a.parquet")
