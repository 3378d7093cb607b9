"""State that no object of the program's holds: PyTorch's switches, and random generators."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch.autograd import forward_ad
from torch.nn.modules import module as modules
from torch.optim import optimizer as optimizers
from torch.utils._device import DeviceContext

_C: Any = torch._C
_GLOBAL_HOOKS = [
    value
    for source in (modules, optimizers)
    for name, value in vars(source).items()
    if name.startswith("_global_") and isinstance(value, dict)
]


def _autocast(_: None) -> Any:
    return [
        torch.is_autocast_enabled(on) and torch.get_autocast_dtype(on) for on in ("cuda", "cpu")
    ]


def _precision(_: None) -> Any:
    return (
        _C._get_fp32_precision_getter("cuda", "matmul"),
        _C._get_fp32_precision_getter("cuda", "conv"),
        _C._get_fp32_precision_getter("cuda", "rnn"),
        _C._get_cublas_allow_bf16_reduced_precision_reduction(),
        _C._get_cublas_allow_fp16_reduced_precision_reduction(),
        _C._get_cublas_allow_fp16_accumulation(),
    )


def _algorithms(_: None) -> Any:
    return (
        _C._get_deterministic_algorithms(),
        _C._get_cudnn_enabled(),
        _C._get_cudnn_benchmark(),
        _C._get_cudnn_deterministic(),
        _C._get_flash_sdp_enabled(),
        _C._get_mem_efficient_sdp_enabled(),
        _C._get_cudnn_sdp_enabled(),
        _C._get_math_sdp_enabled(),
    )


def _function_modes(_: None) -> Any:
    """Each `with torch.device(...)` makes a mode of its own."""
    modes = map(_C._get_function_stack_at, range(_C._len_torch_function_stack()))
    return [mode.device if type(mode) is DeviceContext else mode for mode in modes]


def is_under_dispatch_mode() -> bool:
    """Such a mode, as FlopCounterMode is one, must see operators, and a replay has none."""
    return bool(_C._len_torch_dispatch_stack())


def is_transformed() -> bool:
    """Under torch.func or forward-mode differentiation, tensors hold more than their values."""
    return bool(_C._are_functorch_transforms_active()) or forward_ad._current_level >= 0


SWITCHES: dict[str, Callable[[None], Any]] = {
    "grad mode": lambda _: (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
    "anomaly detection": lambda _: torch.is_anomaly_enabled(),
    "autocast": _autocast,
    "the default dtype": lambda _: torch.get_default_dtype(),
    "the precision of matrix products": _precision,
    "the choice of algorithms": _algorithms,
    "the hooks on all modules or optimizers": lambda _: list(map(tuple, _GLOBAL_HOOKS)),
    "the hooks on saved tensors": lambda _: _C._autograd._top_saved_tensors_default_hooks(True),
    "the default device, or another torch function mode": _function_modes,
}

GENERATORS = (random.Random, numpy.random.RandomState, numpy.random.Generator, torch.Generator)

GLOBAL_GENERATORS: dict[str, Any] = {
    "Python's random state": random.random.__self__,  # type: ignore[attr-defined]
    "NumPy's random state": numpy.random.mtrand._rand,
    "PyTorch's random state on the CPU": torch.default_generator,
}


def random_state(generator: Any) -> bytes:
    if isinstance(generator, torch.Generator):
        with _C._DisableTorchDispatch():
            return bytes(generator.get_state().numpy())
    if isinstance(generator, random.SystemRandom):
        return generator.randbytes(16)
    return pickle.dumps(generator)
