"""Picks one variant, in one phase, on all ranks.

NCCL needs every rank to launch a graph from the same capture. So variants are made on all ranks at
once, under one serial number, and a call takes one that fits on them all.
"""

from ..._native import core
from ..arguments import Call
from ..findings import Refusal
from ..variants import Variant, Variants
from .agreement import Ranks


def _hold_back(variant: Variant, phases: set[str]) -> None:
    """To the earliest of the ranks' phases."""
    if "warm_up" in phases:
        variant.needs_warm_up = True
    elif "first_capture" in phases:
        variant.drop_graph()
    elif "audit" in phases:
        variant.phase.fail_audit()


def choose(ranks: Ranks, variants: Variants, call: Call, number: int, verifies: bool) -> Variant:
    """A plain replay, which is the usual case, takes one exchange."""
    ready = [
        variant
        for variant in variants.fitting(call, most=1)
        if variant.recording is not None and not variant.recording.aliasing(call)
        if variant.next_phase() is core().Phase.replay
    ]
    action = "verifies" if verifies else "calls"
    if len(ranks.exchange(action, [variant.serial for variant in ready])) == 1 and ready:
        return variants.use(ready[0], number)
    fitting = {str(variant.serial): variant for variant in variants.fitting(call)}
    own = {serial: variant.next_phase().name for serial, variant in fitting.items()}
    offers = ranks.exchange(action, {"phases": own, "next": variants.next_serial}).values()
    common = [serial for serial in own if all(serial in offer["phases"] for offer in offers)]
    with ranks.together(action):
        if not common:
            variants.next_serial = max(offer["next"] for offer in offers)
            return variants.add(call, number)
        serial = max(common, key=int)
        variant = variants.use(fitting[serial], number)
        _hold_back(variant, {offer["phases"][serial] for offer in offers})
        if variant.recording is not None and (findings := variant.recording.aliasing(call)):
            raise Refusal(*findings)
        return variant
