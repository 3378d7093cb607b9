"""Finds and loads the native libraries."""

import ctypes
import importlib.util
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

from ._floors import require_cuda

FOLDER = Path(__file__).parent / "lib"


def native_library() -> Path:
    """The allocator that was built for the installed PyTorch's CUDA. Raises if there is none."""
    import torch

    if torch.version.cuda is None:
        raise RuntimeError(f"stepgraph needs PyTorch for CUDA, and {torch.__version__} is not")
    require_cuda()
    major = torch.version.cuda.partition(".")[0]
    wanted = FOLDER / f"libstepgraph-torch-cu{major}.so"
    if not wanted.exists():
        found = ", ".join(sorted(path.name for path in FOLDER.glob("libstepgraph-torch-*")))
        raise RuntimeError(
            f"PyTorch {torch.__version__} uses CUDA {major} and so needs {wanted.name}, but "
            f"{FOLDER} has {found or 'no allocator'}; install stepgraph's +cu{major} wheel, or "
            f"build it again with a CUDA {major} toolkit's nvcc on the PATH"
        )
    return wanted


@cache
def core() -> Any:
    """The binding to the C++ core, for this interpreter and the installed PyTorch's CUDA."""
    import torch

    require_cuda()
    major = (torch.version.cuda or "*").partition(".")[0]
    wanted = f"stepgraph-core-cu{major}{sysconfig.get_config_var('EXT_SUFFIX')}"
    path = max(FOLDER.glob(wanted), default=None)
    spec = path and importlib.util.spec_from_file_location("stepgraph._core", path)
    if not spec or not spec.loader:
        found = ", ".join(sorted(path.name for path in FOLDER.glob("stepgraph-core-*")))
        raise RuntimeError(
            f"stepgraph.Step needs {wanted}, but {FOLDER} has {found or 'no core'}; install "
            "stepgraph's wheel for this Python and PyTorch's CUDA major version, or build it again "
            "with this Python's pip and a toolkit of that version"
        )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def keep_until_exit(value: object) -> None:
    """PyTorch crashes if an allocator or a pool goes first while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@cache
def allocator() -> Any:
    import torch

    loaded = torch.cuda.memory.CUDAPluggableAllocator(
        str(native_library()), "stepgraph_allocate", "stepgraph_free"
    ).allocator()
    keep_until_exit(loaded)
    return loaded


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(native_library()))


def call(name: str, device: int, tag: str, *flags: int) -> None:
    function = getattr(library(), f"stepgraph_{name}")
    function.restype = ctypes.c_char_p
    if error := function(device, tag.encode(), *flags):
        raise RuntimeError(error.decode(errors="replace"))
