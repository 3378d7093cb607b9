"""For Lightning's Trainer.

The Step holds `training_step` and the backward pass. Logging and metrics keep state on the host, so
their calls are collected, and made after it with its results.
"""

import dis
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch

from .._errors import UsageError
from .._runtime.step import Step
from ._hooks import require

T = TypeVar("T")

_KNOWN = "2.6"
_PACKAGES = {"lightning.pytorch": "lightning", "pytorch_lightning": "pytorch-lightning"}


@dataclass(frozen=True)
class MetricValueOnlyForLogging:
    """Stands for the result of a metric's call, which is not known until the Step has run."""

    call: int


def _ignored_parameters(function: Any) -> set[str]:
    """Lightning passes the batch's index, which would need a graph for each of its values."""
    if hasattr(function, "__wrapped__"):
        return set()
    code = function.__code__
    names: set[str] = set()
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if instruction.opcode in (*dis.haslocal, *dis.hasfree, *dis.hasname):
            names.update(value if isinstance(value, tuple) else [value])
    return set() if "locals" in names else set(code.co_varnames[: code.co_argcount]) - names


@contextmanager
def _overridden(methods: list[tuple[Any, str, Any]]) -> Iterator[None]:
    before = [(owner, name, vars(owner).get(name)) for owner, name, _ in methods]
    for owner, name, method in methods:
        vars(owner)[name] = method
    try:
        yield
    finally:
        for owner, name, method in before:
            vars(owner).pop(name) if method is None else vars(owner).update({name: method})


class _Passes:
    """For one fit of one module."""

    def __init__(self, trainer: Any, module: Any, options: dict[str, Any]) -> None:
        import torchmetrics

        if not module.automatic_optimization:
            raise UsageError("with manual optimization, put a stepgraph.Step in training_step")
        self._trainer, self._module = trainer, module
        self._training_step, self._backward = module.training_step, module.backward
        self._zero_grad = module.optimizer_zero_grad
        self._parameters = list(inspect.signature(self._training_step).parameters)
        self._ignored = _ignored_parameters(self._training_step) & {*self._parameters[1:2]}
        kinds = torchmetrics.Metric, torchmetrics.MetricCollection
        metrics = [part for part in module.modules() if isinstance(part, kinds)]
        self._later = [(module, "log"), (module, "log_dict")]
        names = ("forward", "update", "compute")
        self._later += [(metric, name) for metric in metrics for name in names]
        self._collectors = [
            (owner, name, functools.partial(self._collect, index))
            for index, (owner, name) in enumerate(self._later)
        ]
        self._calls: list[Any] = []
        self.step: Any = Step(self._body, **{"name": "training_step", **options})

    def _collect(self, target: int, *args: Any, **kwargs: Any) -> MetricValueOnlyForLogging:
        self._calls.append((target, args, kwargs))
        return MetricValueOnlyForLogging(len(self._calls) - 1)

    def _body(self, args: Any, batches_in_update: int, scaler: Any) -> Any:
        self._calls = []
        output = self._training_step(*args)
        loss = output.get("loss") if isinstance(output, Mapping) else output
        if isinstance(loss, torch.Tensor):
            loss = loss / batches_in_update
            with torch.autocast(loss.device.type, enabled=False):
                self._backward(loss if scaler is None else scaler.scale(loss))
        calls, self._calls = self._calls, []  # They would keep this call's autograd graph.
        return output, calls

    def _training(self, *args: Any) -> Any:
        trainer = self._trainer
        index, batches = trainer.fit_loop.epoch_loop.batch_idx, trainer.accumulate_grad_batches
        if index % batches == 0:
            self._zero_grad(trainer.current_epoch, index, trainer.optimizers[0])
        named = zip(self._parameters, args, strict=False)
        args = (
            tuple(0 if name in self._ignored else x for name, x in named) if self._ignored else args
        )
        with _overridden(self._collectors):
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            output, calls = self.step(args, batches, scaler)
        results: list[Any] = []

        def resolved(value: Any) -> Any:
            if isinstance(value, MetricValueOnlyForLogging):
                return results[value.call]
            return {k: resolved(v) for k, v in value.items()} if type(value) is dict else value

        for target, arguments, keywords in calls:
            method = getattr(*self._later[target])
            results.append(method(*map(resolved, arguments), **resolved(keywords)))
        return resolved(output)

    def overrides(self) -> list[tuple[Any, str, Callable[..., Any]]]:
        """Lightning goes on to clear the gradients and run the backward pass, which is done."""
        training_step = functools.wraps(self._training_step)(lambda *args: self._training(*args))
        methods: list[tuple[str, Any]] = [("training_step", training_step)]
        methods += [(name, lambda *_, **__: None) for name in ("backward", "optimizer_zero_grad")]
        return [(self._module, name, method) for name, method in methods]


def lightning(trainer: T, **options: Any) -> T:
    """Makes `training_step` and the backward pass a Step, and returns the trainer.

    Once training has begun, the Step is `trainer.stepgraph`. `options` are those of Step. It needs
    automatic optimization and one rank. Raises UsageError for anything but a Lightning `Trainer`,
    for one that has a Step already, and for a version of Lightning whose hooks have moved.
    """
    modules = [kind.__module__ for kind in type(trainer).__mro__ if kind.__name__ == "Trainer"]
    root = next((name for name in _PACKAGES for found in modules if found.startswith(name)), None)
    if root is None:
        raise UsageError(f"expected a Lightning Trainer, not {type(trainer).__name__}")
    library, package = import_module(root), _PACKAGES[root]
    loops = import_module(f"{root}.loops.optimization.automatic")
    require(loops._AutomaticOptimization, "run", ["optimizer", "batch_idx"], package, _KNOWN)
    require(library.LightningModule, "backward", ["loss"], package, _KNOWN)
    hook = ["epoch", "batch_idx", "optimizer"]
    require(library.LightningModule, "optimizer_zero_grad", hook, package, _KNOWN)
    if hasattr(trainer, "stepgraph"):
        raise UsageError("this trainer already has a Step")
    Step(print, **options)  # Bad options are refused now.
    owner: Any = trainer
    loop = owner.fit_loop.epoch_loop.automatic_optimization
    run, fit = loop.run, owner.fit_loop.run
    passes: list[_Passes] = []

    def run_fit() -> None:
        if owner.world_size > 1:
            raise UsageError("a Step runs on one rank; this trainer has several")
        passes[:] = [_Passes(owner, owner.lightning_module, options)]
        owner.stepgraph = passes[0].step
        fit()

    def run_batch(*args: Any, **kwargs: Any) -> Any:
        with _overridden(passes[0].overrides()):
            return run(*args, **kwargs)

    owner.stepgraph, owner.fit_loop.run, loop.run = None, run_fit, run_batch
    return trainer
