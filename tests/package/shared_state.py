"""Pausing a tag leaves alone the work that uses none of its tensors. Usage: shared_state.py CASE

Each case needs a process of its own, since it is about what PyTorch does at first use.
"""

import sys

import torch

import stepgraph

MIB = 1 << 20


def train_once(model, rows):
    model(torch.ones(rows, 8192, device="cuda", dtype=torch.bfloat16)).sum().backward()
    return model.weight.grad.float().sum()


def make_model():
    return torch.nn.Linear(8192, 64, device="cuda", dtype=torch.bfloat16)


def live_bytes_in_pools():
    segments = torch.cuda.memory_snapshot()
    return sum(s["allocated_size"] for s in segments if tuple(s["segment_pool_id"]) != (0, 0))


def first_product():
    side = torch.cuda.Stream()
    with stepgraph.region("first"):
        train_once(make_model(), 64)
        with torch.cuda.stream(side):
            train_once(make_model(), 64)
    assert live_bytes_in_pools() == 0
    stepgraph.pause("first")
    for stream in (torch.cuda.current_stream(), side):
        with torch.cuda.stream(stream):
            assert train_once(make_model(), 64).item() == 64 * 64 * 8192


def first_graph():
    model, graphs = make_model(), []
    with stepgraph.cuda_graph(torch.cuda.CUDAGraph(), tag="deleted"):
        train_once(model, 64)
    for tag in ("first", "second"):
        graphs.append(torch.cuda.CUDAGraph())
        model.zero_grad()
        with stepgraph.cuda_graph(graphs[-1], tag=tag):
            total = train_once(model, 64)
    assert live_bytes_in_pools() < 4 * MIB
    stepgraph.pause("first")
    graphs[1].replay()
    assert total.item() == 64 * 64 * 8192


def first_generator():
    values, graphs = torch.ones(1000, device="cuda"), [torch.cuda.CUDAGraph() for _ in range(2)]
    with stepgraph.region("first"), torch.cuda.graph(graphs[0]):
        torch.nn.functional.dropout(values)
    with torch.cuda.graph(graphs[1]):
        total = torch.nn.functional.dropout(values).sum()
    stepgraph.pause("first")
    graphs[1].replay()
    assert 700 < total.item() < 1300


def growth():
    for size in range(200, 400, 20):
        with stepgraph.region("cache"):
            cache = torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
        del cache
        assert torch.cuda.memory_reserved() < (size + 150) * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 150 * MIB


if __name__ == "__main__":
    globals()[sys.argv[1]]()
