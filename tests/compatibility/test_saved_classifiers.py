"""A `SmoothedClassifier` that an earlier release saved loads, and draws the same noise."""

import io
import json
import lzma
import pickle
import re
import subprocess
import sys

import pytest
import torch

import tss_ray as tss
from support.format_1 import FOLDER, assert_same_answers, expected, needs_python_3_11, stored_images

pytestmark = pytest.mark.usefixtures("toy_net")  # some refer to the user's class by its name

BUILT = ["additive.pt", "steered.pt", "exact.pt", "padded.pt", "camera.pt", "own-noises.pt", "own-class.pt"]
PICKLED = ["additive.pickle", "steered.pickle", "run-additive.pickle"]
RESIZING = ["run-additive.pt", "run-steered.pt", "run-exact.pt"]
FROM_RUNS = [*RESIZING, "run-list.pt", "run-trained.pt", "run-memory-own-class.pt"]
WITH_PLUG_INS = ["plug-in.pt", "plug-in.pickle", "plug-in-noise.pt", "run-plug-in.pt"]
ALL = [*BUILT, *PICKLED, *FROM_RUNS, *(pytest.param(file, marks=needs_python_3_11) for file in WITH_PLUG_INS)]

FORMAT_2 = FOLDER.with_name("format-2")
PLAIN = ["run-denoised", "steered", "exact", "own-noises", "padded", pytest.param("plug-in", marks=needs_python_3_11)]


def load(home, file):
    path = home / "classifiers" / file
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return torch.load(path, weights_only=False)


def answers_of(file):
    return expected("classifiers")[file.partition(".")[0]]


@pytest.mark.parametrize("file", ALL)
@pytest.mark.slow
def test_it_answers_as_it_did_and_can_be_saved_again(home, file):
    classifier = load(home, file)
    assert isinstance(classifier, tss.SmoothedClassifier)
    assert_same_answers(classifier, stored_images(), answers_of(file))

    saved = io.BytesIO()
    torch.save(classifier, saved)
    saved.seek(0)
    assert_same_answers(torch.load(saved, weights_only=False), stored_images(), answers_of(file))


@pytest.mark.parametrize("file", RESIZING)
def test_one_from_a_run_still_resizes_its_images_and_checks_their_range(home, file):
    classifier = load(home, file)
    doubled = stored_images().repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)
    assert_same_answers(classifier, doubled, answers_of(file)["resized"])
    with pytest.raises(tss.InputError, match=r"\[0, 1\]"):
        classifier.predict(stored_images().float())


def test_one_inside_another_module_answers_as_it_did(home):
    shares = load(home, "nested.pt")(stored_images())
    torch.testing.assert_close(shares, torch.tensor(answers_of("nested.pt")["shares"]))


@pytest.mark.slow
def test_one_loads_in_a_program_that_has_not_imported_the_package():
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    saved = (FOLDER / "classifiers" / "run-additive.pickle").read_bytes()
    loaded = subprocess.run([sys.executable, "-c", code], input=saved, capture_output=True, check=True)
    assert loaded.stdout.strip() == b"SmoothedClassifier"


def load_plain(name):
    content = lzma.decompress((FORMAT_2 / f"{name}.pt.xz").read_bytes())
    return torch.load(io.BytesIO(content), weights_only=False)


@pytest.mark.parametrize("name", PLAIN)
def test_one_saved_as_plain_settings_answers_as_it_did(name):
    answers = json.loads((FORMAT_2 / "answers.json").read_text())
    assert_same_answers(load_plain(name), stored_images(), answers[name])


@pytest.mark.parametrize("name", PLAIN)
def test_a_saved_one_names_no_module_that_could_move(name):
    saved = pickle.dumps(load_plain(name))
    assert set(re.findall(rb"tss_(?:ray|kernels)[a-z_.]*", saved)) <= {b"tss_ray", b"tss_ray.stable_names"}


def test_one_from_a_later_release_is_refused():
    state = load_plain("exact").__getstate__()
    state["settings"]["format"] += 1
    with pytest.raises(tss.InputError, match="upgrade tss-ray"):
        tss.SmoothedClassifier.__new__(tss.SmoothedClassifier).__setstate__(state)
