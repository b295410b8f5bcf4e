"""WebDataset's tar shards, in which the files of one sample share their name up to its first dot."""

import json
import re
import tarfile
from collections import defaultdict
from typing import NamedTuple

from tss_ray.data.columns import LABEL_COLUMNS, as_labels, find_column
from tss_ray.data.folders import has_image_suffix
from tss_ray.data.labels import Label, Labels, of_one_type
from tss_ray.data.source import Source, reading
from tss_ray.data.spec import DataSpec, check_count
from tss_ray.errors import InputError
from tss_ray.storage import Place, local_copy

_SAMPLE = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)")  # its key, and the ending of one of its files

_Sample = dict[str, tarfile.TarInfo]  # by ending


class _Member(NamedTuple):
    """Where an image's bytes lie in a shard."""

    shard: Place
    name: str
    offset: int
    size: int


class TarImages(Source):
    def __init__(self, shards: list[Place], spec: DataSpec) -> None:
        self._members: list[_Member] = []
        labels: list[Label | None] = []
        for shard in shards:
            with reading(shard), tarfile.open(local_copy(shard), "r:") as archive:
                for key, sample in _samples(archive, shard).items():
                    where = f"{shard}: {key}"
                    image = _image(sample, spec.image_column, where)
                    if image:
                        self._members.append(_Member(shard, image.name, image.offset_data, image.size))
                        labels.append(_label(archive, sample, spec.label_column, where))
            check_count(len(labels), spec.source)
        if not labels:
            raise InputError(f"{shards[0]} holds no images")
        if not spec.label_column and all(label is None for label in labels):
            raise InputError(
                f"{shards[0]} has no labels in WebDataset's way, as a .cls or .json file beside each image. Unpack an "
                "archive of class folders; otherwise set data.label_column to the labels' ending or key, or to none"
            )
        super().__init__(Labels(of_one_type(labels)))

    def _name(self, index: int) -> str:
        member = self._members[index]
        return f"{member.shard.name}/{member.name}"

    def _stored(self, index: int) -> bytes:
        member = self._members[index]
        with local_copy(member.shard).open("rb") as file:
            file.seek(member.offset)
            return file.read(member.size)


def _samples(archive: tarfile.TarFile, shard: Place) -> dict[str, _Sample]:
    samples: dict[str, _Sample] = defaultdict(dict)
    for member in archive:
        match = _SAMPLE.fullmatch(member.name)
        if match and not member.isdir():
            key = match[1]
            ending = match[2].lower()
            if ending in samples[key] or not member.isfile():
                raise InputError(f"{shard} holds {member.name} twice, or as a link; unpack it, or write it again")
            samples[key][ending] = member
    # tarfile takes a file that is cut off between two members for a whole one, which ends in empty blocks.
    if local_copy(shard).stat().st_size < archive.offset + tarfile.BLOCKSIZE:
        raise InputError(f"{shard} is truncated; copy it again")
    return samples


def _image(sample: _Sample, wanted: str | None, where: str) -> tarfile.TarInfo | None:
    """A sample's image, or None for a file that is no sample, such as a README."""
    endings = [wanted.lower()] if wanted else [ending for ending in sample if has_image_suffix(f".{ending}")]
    if len(endings) > 1:
        raise InputError(f"{where} has several images ({', '.join(endings)}); set data.image_column to one's ending")
    image = sample.get(endings[0]) if endings else None
    if image is None and "cls" in sample:  # it would drop out of the count
        raise InputError(f"{where} has a label but no image in a format that is read, only {', '.join(sample)}")
    return image


def _label(archive: tarfile.TarFile, sample: _Sample, wanted: str | None, where: str) -> Label | None:
    def text(ending: str) -> str:
        file = archive.extractfile(sample[ending])
        assert file is not None
        return file.read().decode().strip()

    if wanted and wanted.lower() == "none":
        return None
    value: object
    ending = (wanted or "cls").lower()
    if ending in sample:
        label = text(ending)
        value = int(label) if re.fullmatch(r"-?\d+", label) else label
    else:
        record = json.loads(text("json")) if "json" in sample else {}
        key = find_column("label_column", wanted, list(record), LABEL_COLUMNS)
        value = record[key] if key else None
    return None if value == -1 else as_labels([value], where)[0]
