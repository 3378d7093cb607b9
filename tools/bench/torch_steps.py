#!/usr/bin/env python3
"""Times stepgraph.Step against eager PyTorch and a capture by hand, and prints a table.

Each contender has a process of its own. They all get ready at once, and then take turns on the GPU.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch_workloads as workloads

import stepgraph

MODELS = ("gpt", "gpt+compile", "llama", "llama+compile", "critics", "resnet")
CONTENDERS = ("eager", "by hand", "Step")
_prepared: list[Callable[[], Any]] = []


def prepare(name: str, contender: str) -> None:
    torch.manual_seed(0)
    model, on_host = getattr(workloads, name.removesuffix("+compile"))()
    batch = [tensor.cuda() for tensor in on_host]
    step = workloads.training_step(model.cuda(), "+" in name, capturable=contender == "by hand")
    if contender != "by hand":
        _prepared.append(partial(stepgraph.Step(step) if contender == "Step" else step, *batch))
    else:
        inputs = [tensor.clone() for tensor in batch]
        replay, loss = workloads.capture(step, inputs)

        def call() -> torch.Tensor:
            for fixed, new in zip(inputs, batch, strict=True):
                fixed.copy_(new)
            replay()
            return loss.clone()

        _prepared.append(call)
    workloads.milliseconds(_prepared[0], 8)


def take_turn(calls: int) -> tuple[float, int]:
    return workloads.milliseconds(_prepared[0], calls), torch.cuda.memory_reserved() >> 20


def measure(names: list[str], calls: int) -> dict[tuple[str, str], tuple[float, int]]:
    entries = [(n, who) for n in names for who in CONTENDERS if who != "eager" or "+" not in n]
    context = multiprocessing.get_context("spawn")
    with ExitStack() as scope:
        workers = {entry: scope.enter_context(ProcessPoolExecutor(1, context)) for entry in entries}
        for ready in [worker.submit(prepare, *entry) for entry, worker in workers.items()]:
            ready.result()
        turns: dict[tuple[str, str], list[tuple[float, int]]] = {entry: [] for entry in entries}
        for _ in range(4):  # In the first, each Step chooses its order.
            for entry, worker in workers.items():
                count = max(calls // 50, 1) if entry[1] == "eager" else calls
                turns[entry].append(worker.submit(take_turn, count).result())
    return {e: (statistics.median(ms for ms, _ in own[1:]), own[-1][1]) for e, own in turns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--calls", type=int, default=500, help="in each turn")
    options = parser.parse_args()
    if options.calls < 1:
        parser.error("--calls must be at least 1")
    if not torch.cuda.is_available():
        sys.exit("torch_steps.py: PyTorch finds no CUDA device")
    os.environ.update(OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="4")
    found = measure(options.models, options.calls)
    print("| step | eager, ms | by hand, ms | Step, ms | gain | by hand, MiB | Step, MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.models:
        eager = f"{found[name, 'eager'][0]:.2f}" if (name, "eager") in found else ""
        (hand, hand_mib), (step, step_mib) = found[name, "by hand"], found[name, "Step"]
        cells = name, eager, f"{hand:.3f}", f"{step:.3f}", f"{hand / step:.2f}x", hand_mib, step_mib
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
