import numpy as np
import pytest
from PIL import Image

from tss_ray.commands.train import batches, holdout_indexes, train
from tss_ray.commands.train.images import TrainingImages
from tss_ray.data import DataSpec, open_source
from tss_ray.errors import InputError
from tss_ray.models import InputForm, read_card
from tss_ray.runs.execution.engine import Observer


@pytest.fixture
def pictures(tmp_path):
    """A folder without splits."""
    random = np.random.default_rng(0)
    for index in range(20):
        folder = tmp_path / "pictures" / ("10", "2")[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (8, 8), dtype=np.uint8)).save(folder / f"{index}.png")
    return tmp_path / "pictures"


def test_the_holdout_is_fixed_nested_and_not_trained_on(make_job):
    assert holdout_indexes(60_000, 4) == [10274, 3282, 40032, 33252]  # model files rely on it
    assert holdout_indexes(40, 30)[:7] == holdout_indexes(40, 7)
    job = make_job(holdout=7)
    assert sorted(TrainingImages.open(job.train, job.data, Observer()).indexes + holdout_indexes(40, 7)) == [*range(40)]


def test_training_on_the_images_to_be_certified_takes_a_setting(make_job, pictures):
    with pytest.raises(InputError, match=r"20 of the 20 images to be certified.*allow_overlap"):
        train(make_job({"data": str(pictures)}))
    halves = {"data": {"source": str(pictures), "every": 2}}
    path = train(make_job(halves, data={"source": str(pictures), "every": 2, "offset": 1}))
    assert read_card(path).class_names == ("2", "10")
    assert train(
        make_job({"data": str(pictures)}, allow_overlap=True, output=pictures.parent / "m.safetensors")
    ).exists()


def test_training_settles_an_order_of_classes_that_is_in_doubt(make_job, pictures):
    for number in ("10", "2"):
        (pictures / number).rename(pictures / f"type{number}")
    card = read_card(train(make_job(data=str(pictures), epochs=1)))
    assert card.class_names == ("type10", "type2") and not card.blueprint.new_head


def test_one_unreadable_image_is_left_out_and_many_are_an_error(make_job, pictures, tmp_path):
    (pictures / "2" / "1.png").write_bytes(b"broken")
    with pytest.warns(UserWarning, match=r"1 unreadable training image.*1\.png"):
        train(make_job(data=str(pictures)))
    for index in (3, 5, 7):
        (pictures / "2" / f"{index}.png").write_bytes(b"broken")
    with pytest.raises(InputError, match="4 of the training images cannot be read"):
        train(make_job(data=str(pictures), output=tmp_path / "m.safetensors"))


def test_images_of_several_sizes_need_one(make_job, pictures):
    Image.new("L", (9, 12)).save(pictures / "2" / "1.png")
    with pytest.raises(InputError, match="differ in size"):
        train(make_job(data=str(pictures)))
    assert read_card(train(make_job(data={"source": str(pictures), "crop": 8}))).form.size == (8, 8)


def test_a_large_sorted_set_is_read_forwards_in_mixed_windows(write_images, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_VALUES", 256 * 64)
    source = open_source(DataSpec(source=write_images(count=1000), split="train"))
    read, asked = source.read, []
    monkeypatch.setattr(source, "read", lambda index, form: asked.append(index) or read(index, form))
    labels = dict(enumerate(source.labels(range(1000), None, 2)))
    found = list(batches.Batches(source, labels, InputForm(1, (8, 8)), 64, 0, print).between(0, 32, lambda: None))
    assert sorted(asked[:1000]) == sorted(asked[1000:]) == [*range(1000)] and asked[:1000] != asked[1000:]
    assert (np.diff(asked) < 0).sum() == 7  # only between the four windows of each of two epochs
    for batch in found:
        assert 0.2 < batch.labels.float().mean() < 0.8
        assert (batch.images.mean(dim=(1, 2, 3)) > 0.5).tolist() == batch.labels.bool().tolist()
