"""Tests the oldest supported versions. Usage: floors_test.py CASE"""

import os
import re
import sys
from pathlib import Path

from harness import main, run

ROOT = Path(__file__).resolve().parents[2]


def outcome(code, torch="2.11.0", cuda="13.0"):
    """The last line that `code` prints, or its exception, where these versions are installed."""
    Path("torch.py").write_text(f"__version__ = {torch!r}\nclass version: cuda = {cuda!r}\n")
    os.environ["PYTHONPATH"] = str(ROOT / "tools/python")
    script = f"import stepgraph\nfrom stepgraph._floors import *\n{code}\nprint('accepted')"
    _, output = run(sys.executable, "-B", "-c", script)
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
    assert outcome("require_driver((12, 8), (12, 2))").endswith(
        "driver for CUDA 12.4 (release 550) or later, and found one for CUDA 12.2"
    )
    assert outcome("require_driver((13, 0), (12, 8))").endswith(
        "driver for CUDA 13.0 (release 580) or later, and found one for CUDA 12.8"
    )
    for versions in (((12, 6), (12, 4)), ((13, 2), (13, 0)), ((13, 0), None)):
        assert outcome(f"require_driver{versions}") == "accepted"
    for runtime in ("12.10", None):
        assert outcome("require_cuda()", cuda=runtime) == "accepted"


def pausing():
    enter = "stepgraph._memory._require_support(is_capture={})"
    assert outcome(enter.format(False), torch="2.7.1") == "accepted"
    assert outcome(enter.format(True), torch="2.7.1").endswith("2.8 or later, and found 2.7.1")
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64, expandable_segments:True"
    assert outcome(enter.format(False), torch="2.9.1").endswith("2.10 or later, and found 2.9.1")


def metadata():
    """The two descriptions of the package differ only in where they find the sources."""

    def settings(path):
        text = path.read_text().replace("../../CMakeLists.txt", "CMakeLists.txt")
        return re.findall(r"^(?!#|cmake\.source-dir|sdist\.).+", text, re.M)

    assert settings(ROOT / "pyproject.toml") == settings(ROOT / "tools/python/pyproject.toml")
    assert 'requires-python = ">=3.10"' in settings(ROOT / "pyproject.toml")


if __name__ == "__main__":
    main(pytorch, cuda, pausing, metadata)
