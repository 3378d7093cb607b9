"""Stands in for the step of a torch.optim optimizer while a body runs."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..copies import Copies
from ..device import Device
from ..findings import Finding, Refusal, here
from ..host_parts import running
from ..patches import replaced
from ..shards import is_laid_out_like, local
from ..state.attributes import read_attribute
from ..state.reads import Reads
from ..tensors import inner_tensors
from . import kernels
from .formulas import FORMULAS, OPTIONAL, Formula
from .kernels import Scaling
from .pieces import Item
from .placement import Number, Placement, placement_of


@cache
def _is_zero(key: str) -> Callable[[dict[str, Any]], Any]:
    return lambda group: key in group and not isinstance(group[key], Tensor) and group[key] == 0


@cache
def _is_tensor(key: str) -> Callable[[dict[str, Any]], Any]:
    return lambda group: type(group.get(key)) is Tensor


def _formula_of(function: Any) -> Formula | None:
    function = inspect.unwrap(function)
    is_torch = function.__module__.startswith("torch.optim.")
    return FORMULAS.get(function.__qualname__.removesuffix(".step")) if is_torch else None


def _with_gradients(group: dict[str, Any]) -> list[Tensor]:
    return [parameter for parameter in group["params"] if parameter.grad is not None]


def _is_plain_here(parameter: Tensor, formula: Formula) -> bool:
    """Whether this rank can update its part of it as an ordinary tensor."""
    part = local(parameter)
    is_alike = formula.is_elementwise and is_laid_out_like(parameter.grad, parameter)
    return next(inner_tensors(part)) is part and (part is parameter or is_alike)


def _has_state(optimizer: Optimizer, formula: Formula) -> bool:
    def is_ready(group: dict[str, Any], state: dict[str, Any]) -> bool:
        if formula is FORMULAS["SGD"]:
            return _is_zero("momentum")(group) or state.get("momentum_buffer") is not None
        return bool(state)

    return all(
        is_ready(group, optimizer.state.get(parameter, {}))
        for group in optimizer.param_groups
        for parameter in _with_gradients(group)
    )


class Repairs:
    """For one run. An audit has no `reads`, and is given the `fixed` values of its capture."""

    def __init__(
        self,
        device: Device,
        reads: Reads | None,
        unseen: Callable[[], AbstractContextManager[None]],
        is_capture: bool,
    ) -> None:
        self._device = device.device
        self._for_lasting_tensors = device.on_callers_stream
        self._reads = reads
        self._unseen = unseen
        self._is_capture = is_capture
        self._overflow: Tensor | None = None
        self.fixed: set[tuple[int, int, str]] = set()
        """What the body itself reads or sets, by update, group and key. Guards look after these."""
        self.feeds: list[Callable[[Copies], None]] = []
        self.optimizers: list[Optimizer] = []
        self.notes: set[str] = set()
        self.is_settled = True
        """False if an optimizer had yet to make its state."""
        self.follows_scheduler = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as scope:
            hook = torch._disable_dynamo(partial(self._before_step, scope))
            scope.callback(register_optimizer_step_pre_hook(hook).remove)
            original = torch.amp.GradScaler._maybe_opt_step

            def maybe_step(scaler: Any, *args: Any, **kwargs: Any) -> Any:
                return self._scaled_step(partial(original, scaler), *args, **kwargs)

            replacement = torch._disable_dynamo(maybe_step)
            scope.enter_context(replaced(torch.amp.GradScaler, "_maybe_opt_step", replacement))
            yield

    def _is_own_thread(self) -> bool:
        return getattr(running.body, "repairs", None) is self

    def _before_step(self, scope: ExitStack, optimizer: Optimizer, *_: Any) -> None:
        """Replaces the function that PyTorch's wrapper is about to call.

        Hooks, schedulers and trainers all hold that wrapper, so they go on working as they did.
        """
        if not self._is_own_thread():
            return
        wrapper: Any = type(optimizer).step
        cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
        if not getattr(wrapper, "hooked", False) or "func" not in cells:
            return
        original = cells["func"].cell_contents
        if not hasattr(original, "is_repair") and (formula := _formula_of(original)):
            step: Any = torch._disable_dynamo(partial(self._step, original, formula))
            step.is_repair = True
            scope.callback(setattr, cells["func"], "cell_contents", original)
            cells["func"].cell_contents = step

    def _is_covered(self, optimizer: Optimizer, formula: Formula) -> bool:
        return not optimizer.defaults.get("differentiable") and all(
            parameter.device == self._device
            and parameter.grad.layout is torch.strided  # type: ignore[union-attr]
            and _is_plain_here(parameter, formula)
            for group in optimizer.param_groups
            for parameter in _with_gradients(group)
        )

    def _scaled_step(self, original: Any, optimizer: Any, state: Any, *args: Any, **kw: Any) -> Any:
        formula = _formula_of(type(optimizer).step) if isinstance(optimizer, Optimizer) else None
        if not self._is_own_thread() or formula is None or not self._is_covered(optimizer, formula):
            return original(optimizer, state, *args, **kw)
        if not _has_state(optimizer, formula):
            self._unsettle(optimizer)
            return original(optimizer, state, *args, **kw)
        self.notes.add("GradScaler: an update that overflows is skipped on the device")
        self._overflow = next(iter(state["found_inf_per_device"].values()))
        try:
            return optimizer.step(*args, **kw)
        finally:
            self._overflow = None

    def _unsettle(self, optimizer: Optimizer) -> None:
        self.is_settled = False
        if self._is_capture:
            message = f"{type(optimizer).__name__} makes new state when it is captured"
            consequence = "every replay would make it again"
            fix = "give gradients to the same parameters whether or not a capture is open"
            raise Refusal(Finding("changing-work", message, consequence, fix, here()))

    def _step(self, original: Any, formula: Formula, optimizer: Any, closure: Any = None) -> Any:
        if not self._is_own_thread():
            return original(optimizer, closure)
        with torch.enable_grad():
            loss = closure() if closure is not None else None
        if not self._is_covered(optimizer, formula):
            original(optimizer)
            return loss
        with self._unseen():
            if _has_state(optimizer, formula):
                with torch.no_grad():
                    self._update(optimizer, formula)
            else:
                self._unsettle(optimizer)
                placement_of(optimizer).give_back(optimizer)
                with self._for_lasting_tensors():
                    original(optimizer)
        return loss

    def _update(self, optimizer: Optimizer, formula: Formula) -> None:
        name, placement = type(optimizer).__name__, placement_of(optimizer)
        overflow = vars(optimizer).get("found_inf", self._overflow)
        scaling = Scaling(vars(optimizer).get("grad_scale"), overflow)
        keys = [
            key for key in ("lr", "weight_decay", *formula.numbers) if key in optimizer.defaults
        ]
        self.optimizers.append(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            for key in keys:
                if self._reads is not None and self._reads.has_entry(group, key):
                    self.fixed.add((len(self.optimizers), id(group), key))
            items = [self._item(optimizer, parameter) for parameter in _with_gradients(group)]
            constants = tuple(group[key] for key in keys[1:])
            if not self._is_capture:  # It must not make new numbers, which would be temporaries.
                placement.note_constants(index, constants)
            is_fused = (
                kernels.can_fuse(formula, items)
                and index not in placement.changing_groups()
                and not self.follows_scheduler
                and not any(isinstance(x, Tensor) for x in (*constants, *group.get("betas", ())))
            )
            fed = keys[:1] if is_fused else keys
            self._guard(optimizer, index, fed)
            if not items:
                continue
            dtype = torch.float32 if is_fused else torch.float64
            numbers = {key: self._numbers(optimizer, index, key, dtype) for key in fed}
            if is_fused:
                kernels.fuse(formula, items, group, numbers["lr"], scaling)
            else:
                kernels.apply(formula, items, {**group, **numbers}, scaling)
            how = "as one fused kernel" if is_fused else "from its formula"
            self.notes.add(f"{name}: runs {how}, and is fed {', '.join(fed)}")
        if self._reads is not None:
            self._reads.probe(
                Placement.changing_groups, placement, f"which of {name}'s values move"
            )

    def _item(self, optimizer: Optimizer, parameter: Any) -> Item:
        state = optimizer.state.get(parameter, {})
        with torch._C._DisableTorchDispatch():
            placement_of(optimizer).move_counts(state, self._device)
        tensors = {key: local(value) for key, value in state.items() if isinstance(value, Tensor)}
        return Item(local(parameter), local(parameter.grad), tensors)

    def _numbers(self, optimizer: Optimizer, index: int, key: str, dtype: torch.dtype) -> Any:
        group = optimizer.param_groups[index]

        def on_device(value: Any, part: int | None) -> Tensor:
            if isinstance(value, Tensor) and value.device == self._device:
                return value.detach().view(()).to(dtype)
            if (len(self.optimizers), id(group), key) in self.fixed:
                return torch.full((), float(value), dtype=dtype, device=self._device)
            with torch._C._DisableTorchDispatch():
                number: Number = placement_of(optimizer).number(
                    (index, key, part), dtype, self._device
                )
                self.feeds.append(partial(number.feed, optimizer))
                if not self._is_capture:
                    number.feed(optimizer, None)
            return number.tensor

        if key in OPTIONAL and _is_zero(key)(group):
            return None
        if isinstance(group[key], (tuple, list)):
            return [on_device(value, part) for part, value in enumerate(group[key])]
        return on_device(group[key], None)

    def _guard(self, optimizer: Optimizer, index: int, fed: list[str]) -> None:
        reads, name = self._reads, type(optimizer).__name__
        if reads is None:
            return
        reads.touches_gradients = True
        groups = read_attribute(reads, optimizer, "param_groups", f"{name}.param_groups")
        reads.contents(groups, f"{name}.param_groups")
        group, label = groups[index], f"{name}.param_groups[{index}]"
        states = read_attribute(reads, optimizer, "state", f"{name}.state")
        for key in ("params", *optimizer.defaults):
            value = group.get(key)
            parts = value if isinstance(value, (tuple, list)) and key in fed else [value]
            if key not in fed or any(getattr(x, "device", None) == self._device for x in parts):
                reads.contents(reads.entry(group, key, f"{label}['{key}']"), f"{label}['{key}']")
                continue
            reads.probe(_is_tensor(key), group, f"whether {label}['{key}'] is a tensor")
            if key in OPTIONAL:
                reads.probe(_is_zero(key), group, f"whether {label}['{key}'] is 0")
        for parameter in _with_gradients(group):
            reads.contents(reads.entry(states, parameter, f"{name}.state"), f"{name}.state[...]")
