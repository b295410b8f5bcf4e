"""TIFF files of several bands that Pillow refuses, or of which it would keep only a part."""

import io
from typing import Self

import numpy as np
from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from tss_ray.errors import InputError

_WHITE_IS_ZERO = 0  # this and the next two are values of PhotometricInterpretation
_BLACK_IS_ZERO = 1
_RGB = 2
_UNSPECIFIED = 0  # ExtraSamples; its other values are kinds of alpha
_IN_PLANES = 2  # PlanarConfiguration
_BIG_TIFF = 43


class TiffBands:
    """What the first directory of such a file says. No pixels are decoded before `read`."""

    def __init__(self, content: bytes, tags: TiffImagePlugin.ImageFileDirectory_v2) -> None:
        self._content = content
        self._tags = tags
        self.width: int = tags[Tag.ImageWidth]
        self.height: int = tags[Tag.ImageLength]
        self.count: int = tags[Tag.SamplesPerPixel]
        self.bits = int(np.max(tags.get(Tag.BitsPerSample, 1)))
        self.orientation: int | None = tags.get(Tag.Orientation)
        self.has_more_pages = bool(tags.next)
        self._photometric = tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO)
        self._in_planes = tags.get(Tag.PlanarConfiguration) == _IN_PLANES
        self._extras: tuple[int, ...] = tags.get(Tag.ExtraSamples, ())

    @classmethod
    def of(cls, content: bytes) -> Self | None:
        """Read the file's tags. Returns None for any other file, and for a TIFF that is an ordinary picture."""
        if not content.startswith(tuple(TiffImagePlugin.PREFIXES)):
            return None
        header_bytes = 16 if content[2] == _BIG_TIFF else 8
        tags = TiffImagePlugin.ImageFileDirectory_v2(content[:header_bytes])
        file = io.BytesIO(content)
        file.seek(tags.next)
        tags.load(file)
        if tags.get(Tag.SamplesPerPixel, 1) == 1:
            return None
        bands = cls(content, tags)
        return None if bands._is_ordinary() else bands

    def _is_ordinary(self) -> bool:
        """Whether Pillow reads this file whole."""
        if self._photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return True
        if self.bits > 8 or _UNSPECIFIED in self._extras:
            return False
        if self._photometric == _RGB:
            return self.count <= 4
        return self.count == 2 and bool(self._extras) and not self._in_planes

    def read(self, name: str, channels: int | None) -> tuple[np.ndarray, np.ndarray | None]:
        """`[H, W, C]` as uint8 or float32, and any alpha. Bands beyond RGB are kept for a model that takes them all."""
        from imagecodecs import tiff_decode

        samples = tiff_decode(self._content)
        if samples.dtype.kind != "f" and (samples.dtype.kind != "u" or self.bits not in (8, 16)):
            raise InputError(f"{name} holds signed, 32-bit or unusually packed samples; save it with 8 or 16 bits")
        if self._in_planes:
            samples = np.moveaxis(samples, 0, -1)
        if samples.shape != (self.height, self.width, self.count):
            raise InputError(f"{name} declares {self.count} bands of {self.height} × {self.width}, but holds others")
        if self._photometric == _WHITE_IS_ZERO:
            samples = 1 - samples if samples.dtype.kind == "f" else ~samples
        if samples.dtype != np.uint8:
            samples = samples.astype(np.float32) / (1 if samples.dtype.kind == "f" else 65535)
        first_extra = self.count - len(self._extras)
        alphas = [band for band, kind in enumerate(self._extras, first_extra) if kind != _UNSPECIFIED]
        bands = [band for band in range(self.count) if band not in alphas]
        if self._photometric == _RGB and channels != len(bands):
            bands = bands[:3]
        alpha = samples[..., alphas[0]] if alphas else None
        return samples[..., bands], alpha
