"""What a job may say."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from tss_ray.certificates.options import Options
from tss_ray.data import DataSpec
from tss_ray.jobs.attack_section import AttackSpec
from tss_ray.jobs.train_section import TrainSpec
from tss_ray.jobs.tune_section import TuneSpec
from tss_ray.models import ModelSpec
from tss_ray.spec import Location, Whole, resolve_path
from tss_ray.threats.noise import Noise
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.threat import Threat


class Job(Options):
    model: ModelSpec
    data: DataSpec
    plugins: tuple[str, ...] | None = None
    threat: Threat
    noise: Noise = Noise()
    precision: Literal["float32", "float16", "bfloat16"] = "float32"
    out: Location
    train: TrainSpec | None = None
    tune: TuneSpec | None = None
    attack: AttackSpec | None = None

    # Where and how fast it runs. A certificate does not depend on these.
    engine: Literal["ray", "local"] = "ray"
    address: str | None = Field(None, min_length=1)
    workers: Whole | None = Field(None, ge=1, le=10_000)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    batch_size: Whole | None = Field(None, ge=1)
    channels_last: bool | None = None
    compile: bool = False
    images_at_once: Whole | None = Field(None, ge=1, le=256)

    @property
    def smoothing(self) -> Smoothing:
        return Smoothing(self.threat, self.noise)

    def resolved(self, base: Path) -> Self:
        """The same job with absolute paths, relative ones taken from `base`."""
        names = ("model", "data", "train", "tune", "attack")
        sections = {name: section.resolved(base) for name in names if (section := getattr(self, name))}
        return self.model_copy(update={**sections, "out": resolve_path(self.out, base)})

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
