"""Image files on disk: class folders, a flat folder, and ImageNet's layouts."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tss_ray.data.labels import Labels
from tss_ray.data.source import Source, reading
from tss_ray.errors import InputError
from tss_ray.storage import Place, is_remote, remote_entries

SPLITS = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})

_READABLE = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")
_NETPBM = (".ppm", ".pgm", ".pbm", ".pnm")
# Listed too, so that they count as errors and do not vanish from the accuracy's denominator.
_UNREADABLE = (".heic", ".heif", ".jxl", ".jp2", ".dcm", ".dng", ".exr", ".tga")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
_SYSTEM_FOLDERS = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
_REMOTE_READERS = 32


class ImageFiles(Source):
    """Images that are files of their own, by their paths relative to a folder."""

    def __init__(self, folder: Place, paths: Sequence[str], labels: Labels) -> None:
        super().__init__(labels)
        self._folder = folder
        self._paths = paths

    def files(self) -> Iterator[Place]:
        return (self._folder / path for path in self._paths)

    def digests(self, indexes: Iterable[int]) -> Iterator[str]:
        if not is_remote(self._folder):
            return super().digests(indexes)
        with ThreadPoolExecutor(_REMOTE_READERS) as readers:  # the time is all spent waiting
            return iter(list(readers.map(self.digest, indexes)))

    def _name(self, index: int) -> str:
        return unicodedata.normalize("NFC", self._paths[index])

    def _stored(self, index: int) -> bytes:
        return (self._folder / self._paths[index]).read_bytes()


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_READABLE + _NETPBM + _UNREADABLE)


def list_files(folder: Place) -> list[str]:
    """Relative paths of all but hidden and system files, in torchvision's order, however accents are spelt."""
    if is_remote(folder):
        paths = (path for path, kind in remote_entries(folder, recursive=True).items() if kind == "file")
        return sorted((path for path in paths if not any(map(_is_ignored, path.split("/")))), key=_torchvision_order)
    return sorted(walk_files(folder), key=_torchvision_order)


def _torchvision_order(path: str) -> tuple[str, ...]:
    parent, _, name = unicodedata.normalize("NFC", path).rpartition("/")
    return parent.partition("/")[0], parent, name, path


def entries(folder: Path) -> list[os.DirEntry[str]]:
    with reading(folder), os.scandir(folder) as listing:
        return [entry for entry in listing if not _is_ignored(entry.name)]


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _subfolders(folder: Place) -> list[str]:
    if is_remote(folder):
        return sorted(name for name, kind in remote_entries(folder).items() if kind != "file" and not _is_ignored(name))
    return sorted(entry.name for entry in entries(folder) if entry.is_dir())


def walk_files(folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The paths of `list_files` in no order, found only as they are asked for."""
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk_files(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
        elif entry.is_symlink() and not entry.is_file() and not Path(entry.name).suffix[1:].isalpha():
            raise InputError(
                f"{entry.path} is a link that leads nowhere, and may be a folder of images; mend or remove it"
            )
        elif entry.is_file() or entry.is_symlink():
            yield prefix + entry.name


def split_folder(folder: Place, split: str) -> Place:
    """The subfolder for `split` where the folder is divided into splits, else the folder itself."""
    names = _subfolders(folder)
    split_words = {name: SPLITS.intersection(re.split(r"[\W_\d]+", name.lower())) for name in names}
    if all(split_words.values()) and len(set(split_words.values())) > 1:
        splits = names  # such as training_set and test_set
    else:
        splits = [name for name in names if name.lower() in SPLITS]
        if not splits or (len(splits) == 1 and len(names) > 1 and _could_be_class(folder / splits[0])):
            return folder
    exact = [name for name in names if name.lower() == split.lower()]
    matches = exact or [name for name in splits if split.lower() in split_words[name]]
    if len(matches) != 1:
        raise InputError(f"data.split: {folder} has the splits {', '.join(splits)}, not {split!r}")
    return folder / matches[0]


def _could_be_class(folder: Place) -> bool:
    """Whether a folder with a split's name may be a class: a train is a vehicle, and valid is not invalid."""
    return folder.name.lower() != "test" and not _subfolders(folder)


def images_among(folder: Place, paths: list[str]) -> list[str]:
    return [path for path in paths if has_image_suffix(path) or _is_image_without_suffix(folder / path)]


def _is_image_without_suffix(path: Place) -> bool:
    if path.suffix or not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return file.read(4).startswith(_SIGNATURES)


def open_images(folder: Place, paths: list[str]) -> Source:
    """Images in class folders, or without labels when none is in a subfolder."""
    if not paths:
        raise InputError(f"data.source: {folder} holds no images")
    return ImageFiles(folder, paths, folder_labels(folder, paths))


def folder_labels(folder: Place, paths: list[str]) -> Labels:
    """Each image's first-level folder as its class."""
    classes = [unicodedata.normalize("NFC", path.partition("/")[0]) if "/" in path else None for path in paths]
    if None in classes and any(classes):
        raise InputError(
            f"{folder} has both class folders ({next(filter(None, classes))}) and images outside them "
            f"({paths[classes.index(None)]}); move those away, or list the images in a CSV file"
        )
    return Labels(classes)


def open_imagenet(root: Place, split: str) -> Source:
    if split not in ("train", "test", "val", "validation"):
        raise InputError(f"data.split: imagenet has the splits train and val, not {split!r}")
    part = "train" if split == "train" else "val"  # the real test set's labels are not public
    for location in ("imagenet", "ImageNet", "ILSVRC2012", "ILSVRC/Data/CLS-LOC", "."):
        folder = root / location / part
        if folder.is_dir():
            paths = images_among(folder, list_files(folder))
            if paths and not any("/" in path for path in paths):
                raise InputError(
                    f"{folder} is not sorted into class folders like n01440764, so it has no labels; "
                    "give its val.txt or LOC_val_solution.csv as data.source, and it as data.image_folder"
                )
            return open_images(folder, paths)
    raise InputError(
        f"ImageNet cannot be downloaded, and {root} has no {part}/ or imagenet/{part}/; set data.root or $TSS_DATA "
        "to where it is unpacked (torchvision.datasets.ImageNet unpacks the archives)"
    )
