"""Does what the core's phases call for: warms up, captures, audits or replays."""

import dataclasses
import functools
import threading
import time
import types
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import torch

from .._errors import DriftError, HazardError, UsageError
from .._native import core
from . import cuda_device
from .arguments import Call
from .capture import audit, capture
from .device import Device
from .findings import Finding, Refusal, describe
from .host_parts import running
from .optimizers.placement import placement_of
from .ranks import ddp
from .ranks.agreement import Ranks
from .ranks.choice import choose
from .ranks.groups import release_before_the_end
from .recording import Recording
from .report import ALWAYS_UNCHECKED, Report
from .state.settings import is_transformed
from .variants import Variant, Variants
from .verification import verify
from .warm_up import judge, warm_up

P = ParamSpec("P")
R = TypeVar("R")

_FORWARD_ONLY = (
    "the results of '{}' are detached, so a backward pass outside it does not reach its "
    "parameters; put the backward pass into the step, or use torch.no_grad() if none is meant"
)


class Step(Generic[P, R]):
    """Runs `function`, one whole training iteration, as a CUDA graph. See docs/python.md.

    A call has the effect of calling the function, or raises before the first step that would not.
    Write `Step(function, **options)`, or decorate a function or a method with `@Step` or
    `@Step(**options)`. A wrong option raises UsageError. A copy of a Step starts with no graphs.

    - `name` is used in messages. By default it is the function's.
    - `warm_up` is the number of eager calls before each variant is captured; at least 3.
    - `max_variants` bounds the graphs that are kept. The one that ran longest ago makes room.
    - `audit_every` is the most calls between two audits, which capture the function again and
      compare that with its graph. With 0, only `audit()` causes one.
    - `on_hazard` says what follows a refusal: `"raise"` raises HazardError, and `"eager"` warns
      once and calls the function from then on. `"eager"` also lets a Step run with no GPU.
    - `tolerance` is the difference that `verify` accepts, as a fraction of each tensor's largest
      magnitude.
    - `tag` puts the graphs' temporaries under that tag, so that `pause` can drop them.
    - `reorder` lets operators that share no memory run side by side, if that proves faster.
    """

    def __new__(cls, function: Callable[P, R] | None = None, **options: Any) -> Any:
        """With options alone, it gives a decorator."""
        if function is None and options:
            return functools.partial(cls, **options)
        return super().__new__(cls)

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        warm_up: int = 3,
        max_variants: int = 16,
        audit_every: int = 1000,
        on_hazard: Literal["raise", "eager"] = "raise",
        tolerance: float = 0,
        tag: str | None = None,
        reorder: bool = True,
    ) -> None:
        if not callable(function):
            raise UsageError(f"a Step needs a function, not {type(function).__name__}")
        counts = ("warm_up", warm_up, 3), ("max_variants", max_variants, 1)
        for option, value, least in (*counts, ("audit_every", audit_every, 0)):
            if not isinstance(value, int) or value < least:
                raise UsageError(f"{option} must be an integer of at least {least}, not {value!r}")
        if on_hazard not in ("raise", "eager"):
            raise UsageError(f"on_hazard must be 'raise' or 'eager', not {on_hazard!r}")
        if not tolerance >= 0:
            raise UsageError(f"tolerance cannot be {tolerance!r}")
        if tag is not None and not (isinstance(tag, str) and tag):
            raise UsageError(f"a tag must be a string that is not empty, not {tag!r}")
        if not isinstance(reorder, bool):
            raise UsageError(f"reorder must be True or False, not {reorder!r}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options: dict[str, Any] = {
            **{"name": name, "warm_up": warm_up, "max_variants": max_variants, "tag": tag},
            **{"audit_every": audit_every, "on_hazard": on_hazard, "tolerance": tolerance},
            "reorder": reorder,
        }
        self._name = name or getattr(function, "__name__", type(function).__name__)
        self._max_variants = max_variants
        self._falls_back = on_hazard == "eager"
        self._tolerance = tolerance
        self._tag = tag
        self._reorders = reorder
        self._is_method = False
        self._turn = threading.RLock()
        self._core = core()
        try:
            self._phase = self._core.StepPhase(warm_up, audit_every)
        except RuntimeError as error:
            raise UsageError(str(error)) from None
        self._device: Device | None = None
        self._optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._counts = Report(self._name)
        self._ranks = Ranks(self._name)
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as of a model that holds a Step, starts with no graphs."""
        return functools.partial(type(self), **self._options), (self._function,)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        self._is_method = self._is_method or instance is not None
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs one iteration: eagerly for the first three or four calls, and then as a graph.

        A replay copies the tensors among the arguments in, and returns detached copies of the
        results, which later calls leave alone. Other shapes, other plain arguments or a change in
        the host state that the function reads make another variant, with a graph of its own.
        Raises HazardError if a replay would differ from the function, and DriftError if an audit
        finds that the function has changed since its capture. Calls from several threads take
        turns.
        """
        # Inside another step, a capture of the program's own or a transform, it is a part of that.
        if running.body is not None or cuda_device.is_capturing() or is_transformed():
            return self._function(*args, **kwargs)
        result: R = self._attempt(args, kwargs, verifies=False)
        return result

    def verify(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Like a call, but first compares a replay with two eager runs from the same state.

        It waits for the device. Raises VerifyError, with no effect, if the replay differs by more
        than four times the difference between the eager runs, plus what `tolerance` allows. Raises
        UsageError if the Step runs eagerly, or has not yet warmed up for these arguments.
        """
        result: R = self._attempt(args, kwargs, verifies=True)
        return result

    def audit(self) -> None:
        """Makes the next replay of each variant an audit, as before a checkpoint.

        It checks nothing itself: a DriftError comes from that later call.
        """
        with self._turn:
            for variant in self._variants.all():
                variant.phase.fail_audit()

    def reset(self) -> None:
        """Drops the graphs, and clears a failure or a fallback. The next calls warm up again.

        Raises UsageError inside a call of this Step.
        """
        with self._turn:
            if not (self._phase.is_ready() or self._phase.is_broken()):
                raise UsageError(f"'{self._name}' cannot be reset while it runs")
            self._phase.reset()
            self._counts.eager_because = "STEPGRAPH_MODE says so" if self._phase.is_eager() else ""
            self._drop_graphs()

    def report(self) -> Report:
        """Print it: what was repaired, what is guarded, and what could not be checked."""
        with self._turn:
            report = dataclasses.replace(self._counts, variants=len(self._variants.all()))
            report.changes = list(self._variants.causes)
            variant = self._variants.last
            if variant is not None and variant.must_be_eager:
                report.eager_because = "a dispatch mode is active around the call"
            if variant is None or variant.recording is None or self._device is None:
                return report
            recording = variant.recording
            report.nodes = recording.graph.nodes
            report.longest_chain, report.order, report.barriers = recording.graph.layout()
            report.segments, report.guards = len(recording.segments), len(variant.guards)
            report.reserved_bytes = self._device.reserved_bytes()
            report.repairs = sorted(recording.notes)
            report.guarded = recording.effects.own_values()
            gaps = recording.unchecked | self._device.unchecked
            report.unchecked = [*sorted(gaps), *ALWAYS_UNCHECKED]
            return report

    def _forget_variants(self) -> None:
        new_phase = functools.partial(self._core.VariantPhase, self._phase)
        self._variants = Variants(self._max_variants, new_phase)

    def _drop_graphs(self) -> None:
        self._forget_variants()
        self._give_back()

    def _give_back(self) -> None:
        for optimizer in self._optimizers:
            placement_of(optimizer).give_back(optimizer)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _attempt(self, args: Any, kwargs: Any, verifies: bool) -> Any:
        with self._turn:
            if not self._phase.is_ready():
                broken = "failed in the middle of a call; restore a sound state, then call reset()"
                why = broken if self._phase.is_broken() else "cannot be called while it runs"
                raise UsageError(f"'{self._name}' {why}")
            self._phase.begin()
            try:
                result = self._run(args, kwargs, verifies)
            except BaseException:
                self._phase.end(True)
                raise
            self._phase.end(False)
            self._counts.calls += 1
            return result

    def _run(self, args: Any, kwargs: Any, verifies: bool) -> Any:
        if not self._phase.is_eager():
            try:
                return self._run_variant(Call(args, kwargs, self._is_method), verifies)
            except Refusal as refusal:
                self._refuse(refusal.findings)
        if verifies:
            raise UsageError(f"'{self._name}' runs eagerly, so there is no replay to verify")
        self._counts.eager_runs += 1
        return self._function(*args, **kwargs)

    def _refuse(self, findings: list[Finding]) -> None:
        """Returns if the step is to run eagerly."""
        headline = f"a replay of '{self._name}' would differ from the eager step"
        report, hazards = describe(headline, findings)
        if not self._falls_back or not self._phase.fall_back():
            self._give_back()
            raise HazardError(report, hazards) from None
        self._fall_back(hazards[0].message, report)

    def _fall_back(self, cause: str, details: str) -> None:
        self._counts.eager_because = cause
        self._drop_graphs()
        warnings.warn(f"'{self._name}' runs eagerly from now on: {details}", stacklevel=7)

    def _run_variant(self, call: Call, verifies: bool) -> Any:
        device = self._device = self._device or cuda_device.open_device(self._tag, self._reorders)
        if device is None:
            if not self._falls_back:
                raise UsageError("a Step needs a CUDA device; on_hazard='eager' runs without one")
            raise Refusal(
                Finding("wrong-device", "there is no CUDA device", "no graph can run", "")
            )
        device.enter()
        variant = self._select(call, verifies)
        phases, phase = self._core.Phase, variant.next_phase()
        if phase is phases.warm_up:
            variant.needs_warm_up = False
            if verifies:
                raise UsageError(f"'{self._name}' has not yet warmed up for these arguments")
            return self._warm_up(device, call, variant)
        if phase is phases.first_capture:
            self._capture(device, call, variant)
            result = self._run_variant(call, verifies)
            device.release_cached_memory()  # The warm-up's gradients have only now gone.
            return result
        recording = variant.recording
        assert recording is not None
        if findings := recording.aliasing(call):
            raise Refusal(*findings)
        if phase is phases.audit:
            self._audit(device, call, variant, recording)
        if verifies:
            with self._ranks.together("has verified"):
                verify(device, self._function, call, recording, self._tolerance)
            recording.slots.vacate()
        return self._replay(call, variant, recording)

    def _select(self, call: Call, verifies: bool) -> Variant:
        if self._ranks.groups:
            return choose(self._ranks, self._variants, call, self._counts.calls, verifies)
        return self._variants.select(call, self._counts.calls)

    def _join(self, groups: list[Any]) -> None:
        assert self._device is not None
        for group in self._ranks.join(groups):
            release_before_the_end(group, self._leave)
            # Until they are collected, a Step's graphs and its device may outlive it.
            release_before_the_end(group, self._device.destroy_graphs)
            self._forget_variants()  # Their serial numbers were not agreed with this group.

    def _leave(self, group: Any) -> None:
        self._ranks.groups.remove(group)
        self._forget_variants()

    def _warm_up(self, device: Device, call: Call, variant: Variant) -> Any:
        is_watched = variant.phase.watches_warm_up() and not variant.is_cold
        variant.watch = (variant.watch or device.new_watch()) if is_watched else None
        is_traced, variants = not variant.is_cold, self._variants
        result, seen = warm_up(device, self._function, call, is_traced, variant.watch, self._join)
        self._counts.eager_runs += 1
        self._optimizers.update(seen.optimizers)
        seen.optimizers.clear()
        variant.is_cold = variant.must_be_eager or not seen.is_settled
        if not variant.is_cold:
            variant.earlier, variant.seen, variant.guards = variant.seen, seen, seen.guards
            variant.phase.count_warm_up()
        else:
            variants.start_again(variant)
        return result

    @contextmanager
    def _capturing(self, device: Device, variant: Variant, action: str) -> Iterator[None]:
        for module in variant.seen.ddps:
            ddp.settle(module)
        try:
            with self._ranks.together(action):
                yield
        except BaseException:
            for module in variant.seen.ddps:
                ddp.renew(module, device)
            raise

    def _capture(self, device: Device, call: Call, variant: Variant) -> None:
        began = time.perf_counter()
        with self._ranks.together("has warmed up"):
            judge(variant.earlier, variant.seen, variant.watch)
        if variant.seen.is_forward_only:
            warnings.warn(_FORWARD_ONLY.format(self._name), stacklevel=7)
        device.release_cached_memory()
        with self._capturing(device, variant, "captures"):
            recording, guards = capture(device, self._function, call, variant.seen)
        variant.recording, variant.guards, variant.watch = recording, guards, None
        variant.phase.set_has_graph(True)
        variant.phase.pass_audit(self._counts.calls, True)
        self._variants.drop_outdated(variant)
        self._counts.captures += 1
        self._counts.capture_seconds = time.perf_counter() - began

    def _audit(self, device: Device, call: Call, variant: Variant, recording: Recording) -> None:
        self._counts.audits += 1
        try:
            with self._capturing(device, variant, "audits"):
                is_same = audit(device, self._function, call, recording)
        except Refusal as refusal:
            variant.phase.fail_audit()
            last = variant.phase.last_verified()
            headline = (
                f"'{self._name}' has drifted from its graph, which was last verified at call "
                f"{last}; the calls since may be wrong"
            )
            raise DriftError(*describe(headline, refusal.findings), last) from None
        variant.phase.pass_audit(self._counts.calls, is_same)

    def _replay(self, call: Call, variant: Variant, recording: Recording) -> Any:
        try:
            result = recording.replay(call)
        except Refusal as refusal:
            self._phase.reach_partial()
            headline = f"'{self._name}' has stopped in the middle of a call"
            raise DriftError(
                *describe(headline, refusal.findings), self._counts.calls - 1
            ) from None
        except BaseException:
            if recording.is_halfway:
                self._phase.reach_partial()
            raise
        variant.phase.count_replay()
        self._counts.replays += 1
        for cause in recording.graph.take_warnings():
            warnings.warn(f"'{self._name}' keeps its order of capture: {cause}", stacklevel=6)
        return result
