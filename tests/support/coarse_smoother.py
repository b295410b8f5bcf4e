"""A smoother and its certificate, in one file.

The classifier averages each 2 × 2 block of pixels, and adds Gaussian noise to the averages. Averaging halves an ℓ₂
distance at least. So if an attack of norm r loses half its votes, the clean image loses with probability at least
Φ(−r / 2σ) (Cohen et al., 2019), and a test that rejects this certifies the image.
"""

from dataclasses import dataclass
from typing import ClassVar

from scipy.special import ndtr
from torch.nn import functional

from tss_ray.certificates.method import Method
from tss_ray.certificates.registry import register_certificate
from tss_ray.certificates.result import TOO_CLOSE, Finding, Verdict
from tss_ray.errors import InputError
from tss_ray.sampling.votes import votes_at
from tss_ray.smoothers import Smoother, register_smoother
from tss_ray.stats.evidence import SequentialTest, min_votes_to_clear
from tss_ray.threats.noise import NoiseKey

ROUND, MOST_VOTES = 32, 512


@register_smoother
@dataclass(frozen=True)
class CoarseSmoother(Smoother):
    name = "coarse"
    noise_keys: ClassVar = {"coarse": NoiseKey()}
    description = "The classifier averages blocks of 2 × 2 pixels before each vote."

    @classmethod
    def is_chosen_by(cls, threat, noise):
        return "coarse" in noise.keys

    def check_certifiable(self):
        if (self.threat.keys, self.noise.keys) != (["l2"], ["coarse"]):
            raise InputError("noise.coarse stands alone, and covers threat.l2 alone")

    def add_noise(self, images, count, draws):
        averages = functional.avg_pool2d(images, 2)
        noisy = averages + self.noise.scale("coarse") * draws.pixels(count, *averages.shape[1:])
        return noisy.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)

    @classmethod
    def noises_to_try(cls, threats):
        return [[{"coarse": scale} for scale in (0.05, 0.1, 0.2)]]


@register_certificate
class CoarseBall(Method):
    name = "coarse ball"
    smoothers = ("coarse",)

    @property
    def least_loss_rate(self):
        return float(ndtr(-self.smoother.threat["l2"] / (2 * self.smoother.noise.scale("coarse"))))

    def applies(self):
        return True

    def forecast(self):
        return min_votes_to_clear(self.least_loss_rate, self.options.alpha)

    async def prove(self, voter, counterexamples, label):
        test = SequentialTest(self.least_loss_rate, self.options.alpha)
        while not test.passed:
            if voter.remaining < ROUND or test.wins + test.losses >= MOST_VOTES:
                return TOO_CLOSE
            wins = int((await votes_at(voter, {}, ROUND, label)).wins[0])
            test.add(wins, ROUND - wins)
        return Finding(Verdict.CERTIFIED)
