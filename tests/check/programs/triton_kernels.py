"""Triton kernels: triton_kernels.py faulty|clean eager|graph."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def decay(weights, rate, size: tl.constexpr):
    at = weights + tl.arange(0, size)
    tl.store(at, tl.load(at) * (1 - rate))


@triton.jit
def decay_by_stored(weights, rate, size: tl.constexpr):
    at = weights + tl.arange(0, size)
    tl.store(at, tl.load(at) * (1 - tl.load(rate)))


faulty, graph = sys.argv[1] == "faulty", sys.argv[2] == "graph"
weights = torch.ones(128, device="cuda")
stored_rate = torch.zeros(1, device="cuda")


def step(rate):
    if faulty:
        decay[(1,)](weights, rate, 128)  # expect: frozen-value
    else:
        decay_by_stored[(1,)](weights, stored_rate, 128)


captured = torch.cuda.CUDAGraph()
for index in range(8):
    stored_rate.fill_(0.1 / (index + 1))
    if graph and index == 3:
        with torch.cuda.graph(captured):
            step(0.1 / (index + 1))
    with torch.cuda.nvtx.range("step"):
        if graph and index >= 3:
            captured.replay()
        else:
            step(0.1 / (index + 1))
torch.cuda.synchronize()
