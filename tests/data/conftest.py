import functools
import http.server
import io
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tss_ray.data import DataSpec, cifar, mnist, open_source


@pytest.fixture(autouse=True)
def no_real_mirrors(monkeypatch, tmp_path):
    monkeypatch.setenv("TSS_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(cifar, "MIRRORS", ())
    for name, known in mnist.IDX_SETS.items():
        monkeypatch.setitem(mnist.IDX_SETS, name, replace(known, mirrors=()))


@pytest.fixture
def mirror(tmp_path_factory):
    """A folder, and the loopback address that serves it."""
    folder = tmp_path_factory.mktemp("mirror")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def opened(tmp_path):
    return lambda source, **settings: open_source(DataSpec.parse({"source": source, **settings}).resolved(tmp_path))


@pytest.fixture
def png():
    """The bytes of a gray image of one shade."""

    def encode(shade=0):
        file = io.BytesIO()
        Image.fromarray(np.full((6, 8), shade, np.uint8)).save(file, "PNG")
        return file.getvalue()

    return encode


@pytest.fixture
def write_images(tmp_path, png):
    """Writes images whose shades count up from 0."""

    def write(*paths):
        for shade, path in enumerate(paths):
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(png(shade))

    return write
