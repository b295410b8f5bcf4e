import itertools
import textwrap

import pytest
import torch

from tss_ray.models import ModelSpec, load_model

TINY = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.5), nn.Flatten(), nn.Linear(144, 5))
"""


@pytest.fixture
def load():
    return lambda source, **settings: load_model(ModelSpec.parse({"source": source, **settings}))


@pytest.fixture
def model_file(tmp_path):
    """Writes a user's Python file and gives the `source` that names its `build`."""

    def write(code=TINY, name="models.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(code))
        return f"{path}:build"

    return write


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()

    def save(held, **options):
        path = tmp_path / f"saved-{next(numbers)}.pth.tar"
        torch.save(held, path, **options)
        return path

    return save


@pytest.fixture
def images():
    return torch.rand(6, 3, 8, 8, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def tiny(images):
    """The default model file's network, with other weights and statistics than it is built with."""
    namespace = {}
    exec(TINY, namespace)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(5)
        network = namespace["build"]()
        network(images)
    return network.eval()
