"""The oldest versions that work. Each check says what it found and what is needed.

Python's own floor is `requires-python`, which pip checks.
"""

import ctypes
import re

Version = tuple[int, int]

STEP_TORCH = (2, 9)
"""The Step imports `torch.optim._muon`, and reads the `fp32_precision` switches."""

RUNTIME = (12, 6)
"""The libraries use no symbol that this version of the CUDA runtime lacks."""

DRIVER = (12, 4)
"""From this version on, the driver lists a kernel's parameters."""

_DRIVER_RELEASES = {(12, 4): 550, (13, 0): 580}


def _parse(text: str) -> Version:
    """Reads major and minor, so that a nightly or a vendor's build counts as its release."""
    major, minor = re.findall(r"\d+", text)[:2]
    return int(major), int(minor)


def _show(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _driver_version() -> Version | None:
    """The latest CUDA that the driver supports. Asking does not initialise it."""
    number = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return None if status else (number.value // 1000, number.value % 1000 // 10)


def require_torch(minimum: tuple[int, int], what: str) -> None:
    """Raises RuntimeError if PyTorch is older than `minimum`. `what` names the feature."""
    import torch

    if _parse(torch.__version__) < minimum:
        raise RuntimeError(
            f"{what} needs PyTorch {_show(minimum)} or later, and found {torch.__version__}"
        )


def require_cuda() -> None:
    """Raises RuntimeError if PyTorch's CUDA runtime or the driver is too old.

    Having neither is no error here, since the libraries also serve code that uses no GPU.
    """
    import torch

    if torch.version.cuda is None:
        return
    runtime = _parse(torch.version.cuda)
    if runtime < RUNTIME:
        raise RuntimeError(
            f"stepgraph needs a PyTorch for CUDA {_show(RUNTIME)} or later, and found PyTorch "
            f"{torch.__version__} for CUDA {torch.version.cuda}"
        )
    require_driver(runtime, _driver_version())


def require_driver(runtime: Version, found: Version | None) -> None:
    """Raises RuntimeError if a driver for the CUDA that was `found` is too old for `runtime`."""
    needed = max(DRIVER, (runtime[0], 0))
    if found is not None and found < needed:
        release = f" (release {_DRIVER_RELEASES[needed]})" if needed in _DRIVER_RELEASES else ""
        raise RuntimeError(
            f"stepgraph needs an NVIDIA driver for CUDA {_show(needed)}{release} or later, and "
            f"found one for CUDA {_show(found)}"
        )
