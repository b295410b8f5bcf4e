import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

from tss_ray.commands.train.augmentation import Augmentation
from tss_ray.commands.train.learner import learning_rate, noisy_loss
from tss_ray.config.train_section import TrainSpec


def augmented(job, images, seed=0):
    return Augmentation(job, job.train)(images, np.random.SeedSequence(seed))


def test_the_consistency_loss_is_jeong_and_shins():
    logits, labels = np.random.default_rng(0).normal(size=(3, 4, 5)), [0, 4, 2, 2]
    each = softmax(logits, axis=2)
    mean, plain = each.mean(axis=0), -np.log(each[:, range(4), labels]).mean()
    wanted = plain + 10 * entropy(mean[None], each, axis=2).mean() + 0.5 * entropy(mean, axis=1).mean()
    assert noisy_loss(torch.tensor(logits), torch.tensor(labels), 10, 0.5).item() == pytest.approx(wanted)
    assert noisy_loss(torch.tensor(logits), torch.tensor(labels), 0, 0.5).item() == pytest.approx(plain)


def test_schedules():
    def rates(**settings):
        return [learning_rate(TrainSpec.parse({"epochs": 3, **settings}), step, 2) for step in range(6)]

    assert rates(optimizer="sgd", schedule="step", step_epochs=2) == pytest.approx([0.01] * 4 + [0.001] * 2)
    assert rates(learning_rate=1, warmup_epochs=1) == pytest.approx([0.5, 1, 1, 0.854, 0.5, 0.146], abs=1e-3)
    assert rates(schedule="constant") == [0.001] * 6


def test_noise_is_the_training_noise_unclipped_masked_and_fresh(make_job):
    job, white = make_job(noise={"pixel": 0.3}, copies=2), torch.ones(200, 1, 16, 16)
    noisy = augmented(job, white)
    centre = noisy[:, :, 6:10, 6:10]
    assert (centre.mean().item(), centre.std().item()) == pytest.approx((1, 0.3), abs=0.02)
    assert not noisy[:, :, 0, 0].any()
    assert not torch.equal(noisy[:200], noisy[200:])
    assert not torch.equal(noisy, augmented(job, white, seed=1))


def test_what_each_choice_of_augment_does(make_job):
    rest, black = {"threat": {"brightness": 0.2}, "noise": {"brightness": 0.001}}, torch.zeros(500, 1, 4, 4)
    assert augmented(make_job(rest), black).max().item() == pytest.approx(0.2, abs=0.01)
    assert augmented(make_job(rest, threat={"brightness": 0.5}), black).min().item() == pytest.approx(-0.5, abs=0.02)
    assert 0 < augmented(make_job(rest, augment="noise"), black).max() < 0.01
    assert torch.equal(augmented(make_job(augment="none"), black + 1), black + 1)  # not even the disk mask


def test_shifts_flips_and_crops_reach_what_they_should(make_job):
    dot = torch.zeros(300, 1, 7, 7)
    dot[:, :, 3, 1] = 1

    def places(job):
        return {divmod(place, 7) for place in augmented(job, dot).flatten(1).argmax(1).tolist()}

    shifting = make_job({"threat": {"translation": 1, "padding": "black"}, "noise": {}})
    assert places(shifting) == {(3, 1), (2, 1), (4, 1), (3, 0), (3, 2)}
    assert places(make_job(augment="none", flip=True)) == {(3, 1), (3, 5)}
    assert places(make_job(augment="none", crop_padding=1)) == {(y, x) for y in (2, 3, 4) for x in (0, 1, 2)}
