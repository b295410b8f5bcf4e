"""A stored run as plain data, and the short names that tell several apart."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.wording import noise_phrase, printable

_INNER_FOLDER = re.compile(r"attack|software|tune|winner-\d+|threats")


@dataclass(frozen=True)
class Break:
    """A certificate that an attack has broken. Two are equal if they are of one claim, whichever attack found them."""

    claim: str  # the classifier and the threat
    index: int
    name: str
    method: str = field(compare=False)
    witness: str = field(compare=False)  # JSON


@dataclass(frozen=True)
class RunData:
    """All that a report knows of one run."""

    out: str
    manifest: dict[str, Any]
    table: pa.Table
    summary: dict[str, Any]
    description: dict[str, Any]  # of its threat
    selected: int  # images, or a study's trials; the table lacks those that are unfinished
    members: dict[str, str] = field(default_factory=dict)  # of a list of threats: each one's `out`
    winner: str | None = None  # of a search: the `out` of its winner's own run, which may not have begun
    required: dict[str, float] = field(default_factory=dict)  # the keys of `require` that its command tests
    advancing: bool = False  # it is running, and has stored something lately
    broken: list[Break] = field(default_factory=list)  # each certificate once
    tried: int = 0  # certificates that an attack has tried

    @property
    def kind(self) -> str:
        return self.manifest["kind"]

    @property
    def command(self) -> str:
        """The command that made the run, which is the same for a list of threats as for one threat."""
        return self.kind.removesuffix(" with threats")

    @property
    def is_list(self) -> bool:
        return self.kind != self.command

    @property
    def unfinished(self) -> int:
        return self.summary["unfinished"]

    @property
    def missing(self) -> int:
        """The images that are unfinished or in error."""
        return self.unfinished + self.summary["errors"]

    def count(self, verdict: str) -> int:
        return pc.sum(pc.equal(self.table["verdict"], verdict), min_count=0).as_py()

    @property
    def job(self) -> dict[str, Any]:
        return self.manifest["job"]

    @property
    def pilot_figures(self) -> dict[str, Any]:
        return (self.manifest.get("pilot") or {}).get("figures") or {}

    @property
    def labelled(self) -> bool:
        return self.manifest.get("labelled", True)

    def noise_in_words(self, noise: dict[str, Any] | None = None) -> str:
        """The job's noise in words, or that of one of a study's trials."""
        shown = self.job.get("noise", {}) if noise is None else noise
        return noise_phrase(shown, self.description["noise_settings"])

    @cached_property
    def _class_names(self) -> dict[int, str]:
        return dict(enumerate(map(str, self.manifest.get("class_names") or ())))

    def class_name(self, number: int) -> str:
        """The name with its number, because names can repeat and reasons speak of classes by number."""
        name = self._class_names.get(number, str(number))
        return name if name == str(number) else f"{printable(name)} ({number})"


def titles(runs: list[RunData]) -> list[str]:
    """The shortest ends of the runs' paths that differ, so that a page gives away little of its author's disk."""
    paths = [re.split(r"[/\\]+", run.out.rstrip("/")) for run in runs]
    return [printable(_distinct_end(path, paths)) for path in paths]


def _distinct_end(path: list[str], paths: list[list[str]]) -> str:
    for depth in range(1, len(path)):
        end = path[-depth:]
        if not _INNER_FOLDER.fullmatch(end[0]) and sum(other[-depth:] == end for other in paths) == 1:
            return "/".join(end)
    return "/".join(path)
