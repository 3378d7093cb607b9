"""Updates one group of parameters: with a fused kernel where one fits, and else by its formula."""

from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .each import Each
from .formulas import COUNTS, Formula, adam, sgd
from .pieces import Item, launches

_MOST_ELEMENTS = 1 << 23  # A formula's temporaries are several times what it updates at once.


class Scaling(NamedTuple):
    """From a GradScaler."""

    scale: Tensor | None = None
    overflow: Tensor | None = None


def _batches(items: list[Item], most_elements: float) -> Iterator[list[Item]]:
    alike = defaultdict(list)
    for item in items:
        alike[item.parameter.dtype, tuple(item.state)].append(item)
    for members in alike.values():
        batch: list[Item] = []
        elements = 0
        for item in members:
            if batch and elements + item.parameter.numel() > most_elements:
                yield batch
                batch, elements = [], 0
            batch.append(item)
            elements += item.parameter.numel()
        yield batch


def can_fuse(formula: Formula, items: list[Item]) -> bool:
    def fits(item: Item) -> bool:
        p = item.parameter
        others = [item.gradient, *(t for key, t in item.state.items() if key not in COUNTS)]
        return (
            p.dtype in (torch.float32, torch.float16, torch.bfloat16)
            and torch._debug_has_internal_overlap(p) == 0
            and all(t.dtype is p.dtype and t.stride() == p.stride() for t in others)
            and ("step" not in item.state or item.state["step"].dtype is torch.float32)
        )

    return formula.update in (adam, sgd) and all(map(fits, items))


def fuse(formula: Formula, items: list[Item], group: Any, rate: Tensor, scaling: Scaling) -> None:
    shared = {key: group[key] for key in ("weight_decay", "maximize")}
    shared.update(lr=rate, grad_scale=scaling.scale, found_inf=scaling.overflow)
    steps = [item.state["step"] for item in items] if formula.update is adam else []
    if steps:
        torch._foreach_add_(steps, 1)
    for batch in (launch for alike in _batches(items, float("inf")) for launch in launches(alike)):

        def state(key: str, is_used: Any = True, batch: list[Item] = batch) -> list[Tensor]:
            return [item.state[key] for item in batch] if is_used else []

        weights, slopes = [item.parameter for item in batch], [item.gradient for item in batch]
        if formula.update is sgd:
            options = {key: group[key] for key in ("momentum", "dampening", "nesterov")}
            buffers = state("momentum_buffer", group["momentum"])
            torch._fused_sgd_(weights, slopes, buffers, is_first_step=False, **options, **shared)
            continue
        options = {"amsgrad": group["amsgrad"], "eps": group["eps"]}
        options["beta1"], options["beta2"] = group["betas"]
        means, squares = state("exp_avg"), state("exp_avg_sq")
        peaks = state("max_exp_avg_sq", group["amsgrad"])
        kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
        kernel(weights, slopes, means, squares, peaks, state("step"), **options, **shared)
    if steps and scaling.overflow is not None:
        torch.ops.aten._foreach_sub_.List(steps, [scaling.overflow.view(())] * len(steps))


def _real(tensors: Any) -> list[Tensor]:
    return [torch.view_as_real(t) if t.is_complex() else t for t in tensors]


def _widened(tensors: list[Tensor]) -> Each:
    return Each(t.to(torch.promote_types(t.dtype, torch.float32)) for t in tensors)


def _store(into: list[Tensor], values: Any, overflow: Tensor | None) -> None:
    new = values.tensors if isinstance(values, Each) else values.to(into[0].dtype).unbind()
    if overflow is not None:
        new = [torch.where(overflow, old, value) for old, value in zip(into, new, strict=True)]
    torch._foreach_copy_(into, list(new))


def apply(formula: Formula, items: list[Item], values: dict[str, Any], scaling: Scaling) -> None:
    overflow = None if scaling.overflow is None else scaling.overflow.view(()) != 0
    for batch in _batches(items, _MOST_ELEMENTS if formula.is_elementwise else -1):
        parameters = _real(item.parameter for item in batch)
        gradients = _real(item.gradient for item in batch)
        stored = {key: _real(item.state[key] for item in batch) for key in batch[0].state}
        before: dict[str, Any] = {
            key: torch.stack(tensors).double() if key in COUNTS else _widened(tensors)
            for key, tensors in stored.items()
        }
        state = SimpleNamespace(**before)
        if "step" in before:
            state.step = state.step + 1
        slopes = _widened(gradients)
        if scaling.scale is not None:
            slopes = slopes / scaling.scale.view(())
            _store(gradients, slopes, overflow)
        slopes = -slopes if values.get("maximize") else slopes
        group = SimpleNamespace(**values, dtype=parameters[0].dtype)
        _store(parameters, formula.update(_widened(parameters), slopes, state, group), overflow)
        for key, value in vars(state).items():
            if value is not before[key]:
                _store(stored[key], value, overflow)
