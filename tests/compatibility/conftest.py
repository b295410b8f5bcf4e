import importlib
import sys

import pytest

from support.format_1 import copy_stored_files, move_stored_paths


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The working directory: a copy of the stored files, as if they had been made there."""
    folder = copy_stored_files(tmp_path / "home")
    move_stored_paths(folder)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def toy_net(home, monkeypatch):
    """The user's own module, imported as their program would."""
    monkeypatch.syspath_prepend(home)
    yield importlib.import_module("toy_net")
    sys.modules.pop("toy_net", None)
