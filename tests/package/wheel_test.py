"""Tests a wheel for this Python as its user gets it. tools/build-wheels.sh runs both cases.

Usage: wheel_test.py installs WHEEL
       wheel_test.py loads WHEEL [PYTHON]...    Each PYTHON has a PyTorch to load it beside.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from harness import main, run, succeed

ROOT = Path(__file__).resolve().parents[2]
RUNTIMES = {
    "12": ("nvidia-cuda-runtime-cu12==12.6.77", "nvidia-cuda-runtime-cu12==12.8.90"),
    "13": ("nvidia-cuda-runtime==13.0.48",),
}

LOAD = """
import ctypes, importlib.util, os, sys
from pathlib import Path

sys.setdlopenflags(os.RTLD_NOW)
folder = Path("site/stepgraph/lib").resolve()
for pattern in ("libstepgraph-inject.so", "libstepgraph-torch-*.so"):
    ctypes.CDLL(str(next(folder.glob(pattern))), os.RTLD_NOW)
spec = importlib.util.spec_from_file_location("_core", next(folder.glob("stepgraph-core-*")))
core = importlib.util.module_from_spec(spec)
spec.loader.exec_module(core)
os.environ["STEPGRAPH_MODE"] = "no such mode"
try:
    core.StepPhase(3, 0)
    sys.exit("a C++ exception did not reach Python")
except RuntimeError:
    pass
(runtime,) = {line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line}
print("loaded beside", runtime)
"""

LOAD_LIBDW = """
import ctypes, sys
before = set(open("/proc/self/maps"))
ctypes.CDLL(sys.argv[1] + "/libstepgraph-elf.so")
ctypes.CDLL(sys.argv[1] + "/libstepgraph-dw.so").dwarf_begin
print(*{line.split()[-1] for line in set(open("/proc/self/maps")) - before if ".so" in line})
"""


def installs(wheel):
    """With no compiler, no CUDA and no PyTorch, the checker judges a trace, and libdw is whole."""
    assert wheel.stat().st_size < 20e6
    succeed("tar", "--extract", "--file", ROOT / "tests/check/traces.tar.xz")
    succeed(sys.executable, "-m", "venv", "venv")
    venv = Path("venv").resolve()
    alone = ["env", "--ignore-environment", f"PATH={venv}/bin"]
    began = time.monotonic()
    succeed(*alone, "pip", "install", "--no-index", wheel)
    print(f"{wheel.name}: installed in {time.monotonic() - began:.1f} s")

    check = [*alone, "stepgraph-check", "--trace"]
    status, output = run(*check, "triton_kernels.faulty.eager.trace")
    assert status == 1 and "error[frozen-value]" in output, output
    succeed(*check, "triton_kernels.clean.eager.trace")

    copies = next(venv.glob("lib/*/site-packages/stepgraph/lib/stepgraph"))
    loaded = [Path(path) for path in succeed(*alone, "python", "-c", LOAD_LIBDW, copies).split()]
    borrowed = {path.name.partition(".")[0] for path in loaded if venv not in path.parents}
    assert borrowed <= {"libz", "libdl", "libpthread", "librt"}, loaded
    for binary in (*copies.parent.rglob("*.so"), copies.parents[1] / "bin/stepgraph-check"):
        for folders in re.findall(r"PATH\).*\[(.*)\]", succeed("readelf", "--dynamic", binary)):
            assert all(folder.startswith("$ORIGIN") for folder in folders.split(":")), binary
    assert list(venv.glob("lib/*/site-packages/stepgraph-*/licenses/**/elfutils/COPYING*"))


def loads(wheel, *_):
    """Every symbol binds against the oldest runtime that is supported, and later ones."""
    install = [sys.executable, "-m", "pip", "install", "--target"]
    succeed(*install, "site", "--no-index", wheel)
    for number, package in enumerate(RUNTIMES[wheel.name.partition("+cu")[2][:2]]):
        succeed(*install, f"runtime{number}", package)
        runtime = next(Path(f"runtime{number}").resolve().rglob("libcudart.so.*"))
        output = succeed(sys.executable, "-c", f"import ctypes; ctypes.CDLL('{runtime}')" + LOAD)
        assert str(runtime) in output, output
        print(f"{wheel.name}: loaded beside {package}")
    for python in PYTHONS:
        code = "import torch; print(torch.__version__)" + LOAD
        subprocess.run([python, "-c", code], check=True)


if __name__ == "__main__":
    # The harness would follow a link to an interpreter out of its virtual environment.
    PYTHONS = [os.path.abspath(word) for word in sys.argv[3:]]
    main(installs, loads)
