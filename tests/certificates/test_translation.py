import itertools
import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

import tss_ray as tss
from support.toys import Rule, speckle

pytestmark = pytest.mark.usefixtures("each_device")
IMAGE = speckle(1, 6, 7)


def answer(model, down, right, padding="wrap"):
    return int(model(tss.transform(IMAGE, translation=(down, right), padding=padding)[None]).argmax())


def within(norm):
    return [shift for shift in itertools.product(range(-5, 6), repeat=2) if math.hypot(*shift) <= norm]


@pytest.mark.parametrize("level", np.linspace(0.25, 0.65, 9))
def test_the_exact_certificate_agrees_with_a_direct_sum(level):
    model, moves = Rule(lambda images: images[:, 0, 2, 3] - level), np.arange(-8, 9)
    chances = norm.cdf((moves + 0.5) / 0.9) - norm.cdf((moves - 0.5) / 0.9)
    wins = np.array([[answer(model, down, right) == 0 for right in range(7)] for down in range(6)])
    rates = {(y, x): chances @ wins[np.ix_((y + moves) % 6, (x + moves) % 7)] @ chances for y, x in within(2)}
    first, second = (tss.certify(model, IMAGE, 0, {"translation": 2}, {"translation": 0.9}, seed=n) for n in (0, 1))
    assert first == second and first.samples == 6 * 7 + 2
    assert first.verdict == ("certified" if min(rates.values()) > 0.5 else "refuted")
    assert first.witness is None or rates[first.witness["translation"]] < 0.5


@pytest.mark.parametrize("padding", ["reflect", "black"])
@pytest.mark.parametrize("level", [0.2, 0.3, 0.42])
def test_other_paddings_are_enumerated_on_the_plain_model(padding, level):
    model = Rule(lambda images: images.mean(dim=(1, 2, 3)) - level)
    failing = [math.hypot(*shift) for shift in within(3) if answer(model, *shift, padding)]
    certificate = tss.certify(model, IMAGE, 0, {"translation": 3, "padding": padding}, radius="translation")
    assert certificate.samples == len(within(3)) + 2
    if failing:
        assert certificate.verdict == "refuted" and certificate.radius < min(failing)
        assert model(tss.transform(IMAGE, **certificate.witness)[None]).argmax() == 1
    else:
        assert (certificate.verdict, certificate.radius) == ("certified", 3)


def test_an_exact_tie_is_undecided():
    stripes = torch.tensor([0.0, 1.0]).repeat(1, 6, 4)
    certificate = tss.certify(Rule(lambda x: x[:, 0, 0, 0] - 0.5), stripes, 0, {"translation": 0}, {"translation": 50})
    assert (certificate.verdict, certificate.prediction) == ("undecided", None)


def test_a_bare_majority_that_is_certified_exactly_is_deployed_exactly():
    image = torch.zeros(1, 9, 9)
    image.view(-1)[1::2], image[0, 0, 0] = 1, 1  # 41 of the 81 shifts win
    model, setting = Rule(lambda images: images[:, 0, 4, 4] - 0.5), ({"translation": 2}, {"translation": 30})
    assert tss.certify(model, image, 0, *setting).verdict == "certified"
    attacked = torch.stack([tss.transform(image, translation=shift) for shift in within(2)])
    deployed = tss.SmoothedClassifier(model, *setting)
    assert deployed.predict(attacked) == [0] * 13 and deployed(attacked)[:, 0].tolist() == pytest.approx([41 / 81] * 13)
    assert None in tss.SmoothedClassifier(model, *setting, seed=0, exact=False).predict(attacked)


class Offset(torch.nn.Module):
    """Class 0 leads by `lead` on a logit of 4, wherever the first pixel is bright, and by far elsewhere."""

    def __init__(self, lead, dtype):
        super().__init__()
        self.lead = torch.nn.Parameter(torch.tensor(lead, dtype=dtype))

    def forward(self, images):
        margin = torch.where(images[:, 0, 0, 0] > 0.5, self.lead, 4)
        return torch.stack([torch.full_like(margin, 4), 4 - margin, torch.full_like(margin, -torch.inf)], dim=1)


@pytest.mark.parametrize(
    ("lead", "dtype", "verdict"),
    [
        (0.01, torch.float32, "undecided"),
        (0.5, torch.float32, "certified"),
        (0.5, torch.bfloat16, "undecided"),
        (2.0, torch.bfloat16, "certified"),
    ],
)
@pytest.mark.parametrize(
    ("threat", "noise"), [({"translation": 1, "padding": "reflect"}, None), ({"translation": 1}, {"translation": 0.3})]
)
def test_a_lead_that_another_back_end_could_undo_certifies_nothing(lead, dtype, verdict, threat, noise):
    image = torch.zeros(1, 6, 6)
    image[0, 0, 1] = 1  # one shift brings it to the first pixel
    certificate = tss.certify(Offset(lead, dtype), image, 0, threat, noise, radius="translation")
    assert certificate.verdict == verdict
    if verdict == "undecided":
        assert certificate.reason.startswith("near tie") and certificate.radius == 0


def test_logits_that_cancel_to_nearly_zero_are_a_near_tie():
    pixels = torch.nn.Linear(4, 2)
    with torch.no_grad():
        pixels.weight.copy_(torch.tensor([[0.0] * 4, [3.0, 3.0, 3.0, 3.0]]))
        pixels.bias.copy_(torch.tensor([0.0, -6.0]))
    model = torch.nn.Sequential(torch.nn.Flatten(), pixels).half()
    image = torch.full((1, 2, 2), 0.5005)
    assert 0 < model(image[None].half())[0, 1] < 0.01  # under three steps of float16 at the sum, which is 6
    certificate = tss.certify(model, image, 1, {"translation": 1}, {"translation": 0.3})
    assert certificate.verdict == "undecided" and certificate.reason.startswith("near tie")
