"""The `attack:` section of a job."""

from pathlib import Path
from typing import Self

from tss_ray.spec import Spec


class AttackSpec(Spec):
    def resolved(self, base: Path) -> Self:
        """The same settings with absolute paths, relative ones taken from `base`."""
        return self
