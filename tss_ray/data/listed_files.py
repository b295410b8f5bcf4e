"""From what a table says of an image to its file."""

import unicodedata
from collections import defaultdict
from pathlib import PurePosixPath

from tss_ray.data.folders import has_image_suffix, list_files
from tss_ray.errors import InputError
from tss_ray.storage import Place, is_remote


class ListedFiles:
    """Finds the images that a table names, under the folder where its paths start."""

    def __init__(self, folder: Place) -> None:
        self._folder = folder
        self._by_stem: dict[str, list[str]] | None = None

    def path(self, cell: str, where: str) -> str:
        """The spelling of a path that is on disk. A missing image keeps its row, to be reported as an error."""
        path = cell.replace("\\", "/").removeprefix("./")
        if is_remote(self._folder) and path.isascii() and has_image_suffix(path):
            return path  # to look would cost a request for each row
        for spelling in (path, cell, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
            if self.exists(spelling):
                return spelling
        candidates = [] if has_image_suffix(path) else self.with_stem(path)
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise InputError(f"{where}: {cell!r} could be {candidates[0]} or {candidates[1]}; give its ending")
        if not (has_image_suffix(path) and path.isprintable()):  # repr shows an invisible character
            raise InputError(f"{where}: {cell[:80]!r} is not the path of an image in {self._folder}")
        return path

    def with_stem(self, path: str) -> list[str]:
        """The images that have this path but for their ending."""
        if self._by_stem is None:
            self._by_stem = defaultdict(list)
            for file in filter(has_image_suffix, list_files(self._folder) if self._folder.is_dir() else ()):
                self._by_stem[str(PurePosixPath(file).with_suffix(""))].append(file)
        return self._by_stem.get(path, [])

    def exists(self, path: str) -> bool:
        try:
            return (self._folder / path).is_file()
        except OSError:  # a name too long, or a folder closed to us
            return False
