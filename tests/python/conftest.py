"""Every test runs on the CPU with tape.py as its device, and on a GPU with CUDA's."""

import gc

import pytest
import tape
import torch
from kit import DEVICE


def pytest_configure(config):
    gc.set_threshold(50_000)  # A full collection takes as long as a test.
    config.addinivalue_line("markers", "cuda: needs a GPU")


def pytest_collection_modifyitems(items):
    for item in items if DEVICE == "cpu" else ():
        if item.get_closest_marker("cuda"):
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(autouse=True)
def device():
    torch.manual_seed(0)
    if DEVICE == "cpu":
        with tape.installed():
            yield
    else:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
