"""TIFF files of several bands, as satellites, microscopes and scanners write them."""

import imagecodecs
import numpy as np
import pytest

from tss_ray import InputError
from tss_ray.models import InputForm

FULL_SCALE = {"uint8": 255, "uint16": 65535, "float32": 1}


def bands(count, kind="uint16"):
    return (np.random.default_rng(count).random((count, 9, 11)) * FULL_SCALE[kind]).astype(kind)


@pytest.fixture
def read(tmp_path, opened):
    def read(stored, planarconfig="separate", form=None, bit_depth=None, **options):
        options = {"photometric": "minisblack", "extrasample": "unspecified", "compression": "deflate"} | options
        arranged = stored if planarconfig == "separate" else np.moveaxis(stored, -3, -1).copy()
        (tmp_path / "a.tif").write_bytes(imagecodecs.tiff_encode(arranged, planarconfig=planarconfig, **options))
        return opened("a.tif", bit_depth=bit_depth).read(0, form or InputForm()).numpy()

    return read


@pytest.mark.parametrize("planarconfig", ["separate", "contig"])
@pytest.mark.parametrize("kind", FULL_SCALE)
def test_every_band_is_read(read, kind, planarconfig):
    for count in (2, 3, 6):
        for compression in ("none", "deflate"):
            stored = bands(count, kind)
            assert np.allclose(read(stored, planarconfig, compression=compression), stored / FULL_SCALE[kind])


@pytest.mark.parametrize("kind", ["uint8", "uint16"])
def test_alpha_is_dropped_and_a_fourth_band_is_kept_for_a_model_that_takes_it(read, kind):
    stored = bands(4, kind)
    expected = stored / FULL_SCALE[kind]
    assert np.allclose(read(stored[:2], extrasample="unassalpha"), expected[:1])
    assert np.allclose(read(stored, photometric="rgb"), expected[:3])
    assert np.allclose(read(stored, photometric="rgb", form=InputForm(4)), expected)


def test_bands_of_twelve_bits(read):
    assert np.allclose(read(bands(3) // 16, bit_depth=12), bands(3) // 16 / 4095)


def test_bands_that_cannot_be_used_are_refused(read):
    with pytest.raises(InputError, match="5 channel"):
        read(bands(5), form=InputForm(3))
    with pytest.raises(InputError, match="signed"):
        read(bands(3).astype(np.int16))
    with pytest.raises(InputError, match=r"must be in \[0, 1\]"):
        read(bands(3, "float32") * 200, form=InputForm(size=(4, 4)))
    with pytest.raises(InputError, match="several frames"):
        read(np.stack([bands(3), bands(3)]))
