"""Tests the oldest supported versions, with stand-ins for PyTorch and the driver.

Usage: floors_test.py CASE [ALLOCATOR]
"""

import os
import re
import sys
from pathlib import Path

from harness import main, run, succeed

ROOT = Path(__file__).resolve().parents[2]


def outcome(code, torch="2.11.0", cuda="13.0", driver=13000):
    """The last line that `code` prints, or its exception, where these versions are installed."""
    Path("torch.py").write_text(f"__version__ = {torch!r}\nclass version: cuda = {cuda!r}\n")
    Path("driver.c").write_text(
        f"int cuDriverGetVersion(int* version) {{ *version = {driver}; return 0; }}\n"
        "int cudaDriverGetVersion(int* version) { return cuDriverGetVersion(version); }\n"
    )
    succeed("cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "driver.c", "-o", "driver.so")
    os.environ["PYTHONPATH"] = str(ROOT / "tools/python")
    script = f"import stepgraph\nfrom stepgraph._floors import *\n{code}\nprint('accepted')"
    _, output = run("env", "LD_PRELOAD=./driver.so", sys.executable, "-B", "-c", script)
    return output.splitlines()[-1]


def pytorch():
    pause = "require_torch((2, 10), 'pause')"
    assert outcome(pause, torch="2.9.1+cu128") == (
        "RuntimeError: pause needs PyTorch 2.10 or later, and found 2.9.1+cu128"
    )
    for version in ("2.10.0a0+b558c98.nv25.11", "3.0.0"):
        assert outcome(pause, torch=version) == "accepted"
    assert outcome("stepgraph.Step", torch="2.8.0") == (
        "RuntimeError: stepgraph.Step needs PyTorch 2.9 or later, and found 2.8.0"
    )


def cuda():
    for entry in ("stepgraph.native_library()", "stepgraph._native.core()"):
        assert outcome(entry, cuda="12.4").endswith(
            "CUDA 12.6 or later, and found PyTorch 2.11.0 for CUDA 12.4"
        )
    check = "require_cuda()"
    assert outcome(check, cuda="12.8", driver=12020).endswith(
        "driver for CUDA 12.4 (release 550) or later, and found one for CUDA 12.2"
    )
    assert outcome(check, cuda="13.0", driver=12080).endswith(
        "driver for CUDA 13.0 (release 580) or later, and found one for CUDA 12.8"
    )
    for runtime, driver in (("12.6", 12040), ("12.10", 13000), ("13.2", 13000), (None, 11080)):
        assert outcome(check, cuda=runtime, driver=driver) == "accepted"


def library(allocator):
    """The C++ library checks the driver too, and the allocator is a way to call it."""
    needed = "12.4" if "cu12" in allocator.name else "13.0"
    code = f"""import ctypes
select = ctypes.CDLL({str(allocator)!r}).stepgraph_select
select.restype = ctypes.c_char_p
raise SystemExit(select(0, b"tag").decode().partition(": ")[2])"""  # The harness skips on the rest.
    assert f"driver for CUDA {needed} or later, and found one for CUDA 12.2" in outcome(
        code, driver=12020
    )


def metadata():
    """The two descriptions of the package differ only in where they find the sources."""

    def settings(path):
        text = path.read_text().replace("../../CMakeLists.txt", "CMakeLists.txt")
        return re.findall(r"^(?!#|cmake\.source-dir|sdist\.).+", text, re.M)

    assert settings(ROOT / "pyproject.toml") == settings(ROOT / "tools/python/pyproject.toml")
    assert 'requires-python = ">=3.10"' in settings(ROOT / "pyproject.toml")


if __name__ == "__main__":
    main(pytorch, cuda, library, metadata)
