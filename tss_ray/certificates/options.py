"""How to certify: the settings that `certify` and a job file share."""

from typing import Literal

from pydantic import Field

from tss_ray.errors import InputError
from tss_ray.smoothers import Smoother
from tss_ray.spec import Number, Spec, Whole, suggest
from tss_ray.threats.combinations import lone_warp

MAX_VOTES = 10**9


class Options(Spec):
    """`tss.certify` describes each of these."""

    method: Literal["auto", "paper"] = "auto"
    alpha: Number = Field(0.001, ge=1e-30, lt=1)
    seed: Whole = Field(0, ge=0)
    max_samples: Whole | None = Field(None, ge=1, le=MAX_VOTES)
    radius: str | None = None
    anchors: Whole | None = Field(None, ge=2, le=10**6)
    steps: Whole | None = Field(None, ge=2, le=10**6)

    def check(self, smoother: Smoother) -> None:
        """Refuse settings that mean nothing for this threat."""
        threat = smoother.threat
        uses_tss_dr = self.method == "paper" and bool(smoother.paths)
        if uses_tss_dr and not lone_warp(threat, smoother.noise):
            keys = " with ".join(smoother.paths) + (" in the affine geometry" if threat.borders.affine else "")
            raise InputError(f"method: the paper has no certificate for {keys} under pixel noise; use method: auto")
        if (self.anchors or self.steps) and not uses_tss_dr:
            raise InputError(
                "anchors and steps belong to method: paper against rotation or scaling; leave them out here"
            )
        if self.radius is None:
            return
        if self.radius not in threat.keys:
            raise InputError(f"radius: {self.radius!r} is not a key of the threat; {suggest(self.radius, threat.keys)}")
        if not threat.size(self.radius):
            raise InputError(f"radius: give threat.{self.radius} as one positive size; a lopsided range has no radius")
        if uses_tss_dr:
            raise InputError("radius: the paper's progressive sampling gives no valid radius; use method: auto")
