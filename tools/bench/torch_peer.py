#!/usr/bin/env python3
"""Times stepgraph-train's model and update in PyTorch, and prints one line of JSON."""

import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch_workloads import PRESETS, capture, gpt, milliseconds, training_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("mode", choices=["eager", "graph", "compile", "compile+graph"])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "torch_peer.py: PyTorch finds no CUDA device\n")
    model, on_host = gpt(options.preset)
    batch = [tensor.cuda() for tensor in on_host]
    step = training_step(model.cuda(), "compile" in options.mode, capturable=True)
    run: Callable[[], Any] = partial(step, *batch)
    if "graph" in options.mode:
        run, _ = capture(step, batch)
    count = 10 if options.preset == "gpt2" else 100
    milliseconds(run, 3)
    median = statistics.median(milliseconds(run, count) for _ in range(5))
    figures = {"ms_per_step": round(median, 4), "reserved_mib": torch.cuda.memory_reserved() >> 20}
    print(json.dumps(vars(options) | figures))


if __name__ == "__main__":
    main()
