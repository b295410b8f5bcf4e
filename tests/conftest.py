import contextlib
import gc

import pytest
import torch
from hypothesis import settings

from support.pretend_cuda import pretend_cuda
from tss_ray.system.process import tune_process

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the suite runs one process a core
tune_process()


def pytest_collection_finish():
    gc.freeze()  # so that no later collection walks through all that was imported


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not (torch.cuda.is_available() or "cuda" in item.fixturenames):
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        if item.get_closest_marker("ray"):
            item.add_marker(pytest.mark.xdist_group("ray"))  # one Ray instance at a time


@pytest.fixture
def cuda(monkeypatch):
    """The real device where there is one, else a pretend one. A `gpu` test that asks for this is never skipped."""
    with contextlib.nullcontext() if torch.cuda.is_available() else pretend_cuda(monkeypatch):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def each_device(request, monkeypatch):
    """Runs a test on the CPU and on CUDA, which `tss.certify` takes wherever it finds one."""
    if request.param == "cpu":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TSS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
