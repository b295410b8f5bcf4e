"""The `tune:` section of a job."""

from pathlib import Path
from typing import Self

from tss_ray.spec import Spec


class TuneSpec(Spec):
    def resolved(self, base: Path) -> Self:
        """The same settings with absolute paths, relative ones taken from `base`."""
        return self
