import pytest

from tss_ray.data.labels import Labels, imagenet_wnids
from tss_ray.errors import InputError

DIGITS = tuple("0123456789")
WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
PETS = ("bird", "cat", "dog", "fish")
LANDMARKS = {0: "tench, Tinca tinca", 1: "goldfish", 340: "zebra", 999: "toilet tissue"}
IMAGENET = tuple(LANDMARKS.get(number, f"thing {number}") for number in range(1000))


def numbers(labels, model):
    names, count = (None, model) if isinstance(model, int) else (model, len(model))
    numbering = labels.numbering(names, count)
    return [numbering[value] for value in labels.values]


@pytest.mark.parametrize(
    ("labels", "model", "expected"),
    [
        (Labels(["1", "2", "10"]), ("1", "10", "2"), [0, 2, 1]),
        (Labels([1, 2, 10]), ("1", "10", "2"), [0, 2, 1]),
        (Labels(["1", "2", "10", "007"]), 11, [1, 2, 10, 7]),
        (Labels(["0", "1", "2", "3"]), PETS, [0, 1, 2, 3]),
        (Labels([3, 1]), PETS, [3, 1]),
        (Labels([11, 2]), (*DIGITS, "A", "B"), [11, 2]),
        (Labels(["bird", "dog", "fish"]), PETS, [0, 2, 3]),
        (Labels(["Golden_Retriever", "cafe\u0301"]), ("café", "golden retriever"), [1, 0]),
        (Labels(["DOG", "dog", "Cat"]), PETS, [2, 2, 1]),
        (Labels(["DOG", "dog", "dog", "cat"]), 2, [1, 1, 1, 0]),
        (Labels(["cat", "DOG", "fox", "dog"]), 3, [0, 1, 2, 1]),
        (Labels(["Ab", "AB", "AB"]), ("AB", "Ab"), [1, 0, 0]),
        (Labels(["1", "10", "2"]).shifted(-1), 10, [0, 9, 1]),
        (Labels(["a", "A"]), ("A", "a"), [1, 0]),
        (Labels(["dog", "Ant", "cat"]), 3, [2, 0, 1]),
        (Labels(["dog", "Zebra", "cat"]), ("cat", "dog", "Zebra"), [1, 2, 0]),
        (Labels(["type10", "type09"]), 2, [1, 0]),
        (Labels(["dog", "cat"]).shifted(1), 3, [2, 1]),
        (Labels([7, 0], DIGITS).shifted(1), 11, [8, 1]),
        (Labels(["n01443537", "n02391049"]).shifted(1), 1001, [2, 341]),
        (Labels(["n01443537", "n02391049"]).shifted(1), ("background", *IMAGENET), [2, 341]),
        (Labels([7, 0], DIGITS), WORDS, [7, 0]),
        (Labels([7, 0], DIGITS), DIGITS, [7, 0]),
        (Labels([7, 0], DIGITS), tuple(f"{i} - {word}" for i, word in enumerate(WORDS)), [7, 0]),
        (Labels([8, 0], DIGITS), tuple(sorted(WORDS)), [0, 9]),
        (Labels([0, 1], ("dog", "cat")), 2, [0, 1]),
        (Labels([0, 1], ("dog", "cat")), ("LABEL_0", "LABEL_1"), [0, 1]),
        (Labels([0, 1], ("dog", "cat")), PETS, [2, 1]),
        (Labels([0, 1, 2], ("1", "10", "2")), 11, [1, 10, 2]),
        (Labels(["n01443537", "n02391049"]), 1000, [1, 340]),
        (Labels(["n01443537", "n02391049"]), IMAGENET, [1, 340]),
        (Labels([1, 0], ("n01443537", "n02391049")), IMAGENET, [340, 1]),
        (Labels(["n01443537", "n02391049"]), ("n02391049", "n01443537"), [1, 0]),
        (Labels(["tench", "zebra"]), IMAGENET, [0, 340]),
        (Labels(["17", "999"]), IMAGENET, [17, 999]),
        (Labels([5], tuple(name.replace("thing", "object") for name in IMAGENET)), IMAGENET, [5]),
    ],
)
def test_labels_become_the_models_numbers(labels, model, expected):
    assert numbers(labels, model) == expected


@pytest.mark.parametrize(
    ("labels", "model", "message"),
    [
        (Labels(["bird", "dog", "fish"]), 4, "3 classes .* the model has 4"),
        (Labels([0, 1], ("bird", "dog")), 4, "2 classes .* the model has 4"),
        (Labels(["cat", "wolf"]), PETS, "'wolf' is not among"),
        (Labels(["1", "2", "3"]), PETS, "'1' is not among"),
        (Labels([0, 1]), ("1", "2", "3"), "'0' is not among"),
        (Labels([7], DIGITS), PETS, "'7' is not among"),
        (Labels(["1", "2", "10"]), 3, "label 10"),
        (Labels([-1, 1]), 2, "label -1"),
        (Labels(["1-2"]), ("12", "3"), "not among"),
        (Labels(["1", "2", "?"]), 3, "all numbers but"),
        (Labels(["crane"]), ("crane", "crane"), "could be"),
        (Labels(["Cat", "cat", "dog"]), 3, "two ways"),
        (Labels(["c_at", "cat"]), PETS, "both match"),
        (Labels(["Zebra", "ant", "ANT"]), 2, "3 classes"),
        (Labels([1, 2, 3]), 3, "seem to count from 1; set data.label_offset=-1"),
        (Labels(["n01443537"]), 1001, "cannot be matched.*data.label_offset=1"),
        (Labels(["dog", "Zebra", "cat"]), 3, "class 0 is 'Zebra' .* but 'cat' .*model.classes"),
        (Labels(["type10", "type9"]), 2, "class 0 is 'type10' .* but 'type9' .*model.classes"),
        (Labels(["n01443537", "n99999999"]), 1000, "cannot be matched"),
        (Labels(["n01443537"]), tuple(sorted(IMAGENET)), "not among"),
    ],
)
def test_labels_are_refused_rather_than_shifted(labels, model, message):
    with pytest.raises(InputError, match=message):
        numbers(labels, model)


def test_the_shipped_wnids_are_the_sorted_thousand():
    assert list(imagenet_wnids()) == sorted(imagenet_wnids())
    assert list(imagenet_wnids().values()) == list(range(1000))
