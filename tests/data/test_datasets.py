"""A Dataset's class names hold however it is wrapped or joined."""

import pytest
import torch
from torch.utils.data import ChainDataset, ConcatDataset, DataLoader, Dataset, IterableDataset, Subset
from torch.utils.data import SubsetRandomSampler as Sampler

from tss_ray import InputError
from tss_ray.data.in_memory import write_images

MODEL = ("owl", "yak", "elk")  # in no sorted order


class Animals(Dataset):
    """One image of each class."""

    def __init__(self, *classes):
        self.classes = list(classes)

    def __len__(self):
        return len(self.classes)

    def __getitem__(self, row):
        return torch.zeros(1, 6, 6), range(len(self))[row]


class Stream(IterableDataset):
    def __init__(self, *classes):
        self.classes = list(classes)

    def __iter__(self):
        return iter(Animals(*self.classes))


class Wrapper(Dataset):
    def __init__(self, inner, change=lambda label: label):
        self.inner, self.change = inner, change

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, row):
        image, label = self.inner[row]
        return 1 - image, self.change(label)


ALL = Animals("elk", "owl", "yak")


@pytest.fixture
def classes_of(tmp_path, opened):
    def classes_of(given):
        write_images(given, tmp_path / "copy.parquet", "data", None)
        source = opened("copy.parquet")
        return " ".join(MODEL[number] for number in source.labels(range(len(source)), MODEL, 3))

    return classes_of


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (Subset(Subset(ALL, torch.tensor([2, 0, 1])), [0, -2]), "yak elk"),
        (ALL + Subset(ALL, [1]), "elk owl yak owl"),
        (Subset(ConcatDataset([Animals("owl", "yak"), Animals("elk", "owl")]), [3, 2, 1]), "owl elk yak"),
        (ChainDataset([Stream("yak", "owl"), Stream("elk", "yak")]), "yak owl elk yak"),
        (Wrapper(Subset(Wrapper(ALL), [2, 0])), "yak elk"),
        (DataLoader(ALL, batch_size=2, shuffle=True, drop_last=True), "elk owl yak"),
        (DataLoader(ALL, sampler=Sampler([2, 0])), "elk yak"),
        (DataLoader(ALL, batch_sampler=[[1], [2]]), "owl yak"),
        (DataLoader(Stream("yak", "elk")), "yak elk"),
    ],
)
def test_labels_are_matched_by_name(classes_of, given, expected):
    assert classes_of(given) == expected


def test_a_wrapper_that_renumbers_keeps_its_numbers_and_is_named(classes_of):
    with pytest.warns(UserWarning, match="Wrapper gives other labels"):
        assert classes_of(Wrapper(ALL, [2, 0, 1].__getitem__)) == "elk owl yak"


def test_what_cannot_be_known_is_refused(classes_of):
    with pytest.raises(InputError, match="collate_fn"):
        classes_of(DataLoader(ALL, collate_fn=list))
    with pytest.raises(InputError, match="one names none"):
        classes_of(ConcatDataset([ALL, Animals("owl", "yak"), [ALL[0]]]))


def test_hugging_face_sets(classes_of, png):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=ALL.classes))
    whole = datasets.Dataset.from_dict({"image": [{"bytes": png()}] * 3, "label": [0, 1, 2]}, features)
    for given in (whole, whole.with_format("numpy"), whole.to_iterable_dataset(), DataLoader(whole)):
        assert classes_of(given) == "elk owl yak"
    assert classes_of(ConcatDataset([whole.select([2]), Subset(whole, [0])])) == "yak elk"
