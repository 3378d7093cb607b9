"""Pauses a PyTorch model and its captured graph 100 times, here and in a spawned worker."""

import multiprocessing
import os
import time

import torch

import stepgraph

CYCLES = 100


def raises(kind, text, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return text in str(error)
    return False


def make_trainer():
    torch.manual_seed(0)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream), stepgraph.region("model", enable_cpu_backup=True):
        model = torch.nn.Sequential(
            torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 512)
        ).cuda()
        inputs = torch.randn(4096, 512, device="cuda")

    def iteration():
        loss = (model(inputs) - inputs).square().mean()
        grads = torch.autograd.grad(loss, list(model.parameters()))
        with torch.no_grad():
            for weight, grad in zip(model.parameters(), grads, strict=True):
                weight -= 0.1 * grad
        return loss.detach()

    with torch.cuda.stream(stream):
        iteration()
    graph = torch.cuda.CUDAGraph()
    with stepgraph.region("graph"), stepgraph.cuda_graph(graph, stream=stream):
        loss = iteration()
    return graph, loss, iteration


def train(pauses):
    graph, loss, _keeps_the_model = make_trainer()
    # PyTorch's own count of what it took from the pools, and of what the graph's pool holds.
    segments = [s for s in torch.cuda.memory_snapshot() if tuple(s["segment_pool_id"]) != (0, 0)]
    owned = sum(segment["total_size"] for segment in segments)
    private = sum(s["total_size"] for s in segments if tuple(s["segment_pool_id"]) == graph.pool())
    assert private > owned / 4, (private, owned)
    losses, least = [], float("inf")
    for _ in range(CYCLES):
        graph.replay()
        losses.append(loss.item())
        if pauses:
            before = torch.cuda.mem_get_info()[0]
            stepgraph.pause("model")
            stepgraph.pause("graph")
            stepgraph.pause()
            least = min(least, (torch.cuda.mem_get_info()[0] - before) / owned)
            assert raises(RuntimeError, "is paused", graph.replay)
            assert raises(RuntimeError, "is paused", stepgraph.region("model").__enter__)
            stepgraph.resume()
    return losses, least, owned


def check(where, turn):
    torch.zeros(1, device="cuda")
    turn()
    began = time.monotonic()
    losses, least, owned = train(pauses=True)
    assert losses == train(pauses=False)[0] and losses[-1] < losses[0]
    setting = os.environ["PYTORCH_CUDA_ALLOC_CONF"]
    print(f"{where}, {setting}: at least {least:.1%} of {owned >> 20} MiB came back", end=" ")
    print(f"in each of {CYCLES} pauses, in {time.monotonic() - began:.1f} s", flush=True)
    assert least >= 0.95


def worker(ready, turn):
    check("a spawned worker", lambda: (ready.set(), turn.wait()))


if __name__ == "__main__":
    # Both read the driver's free memory, so they take turns.
    spawn = multiprocessing.get_context("spawn")
    ready, turn = spawn.Event(), spawn.Event()
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    child = spawn.Process(target=worker, args=(ready, turn), daemon=True)
    child.start()
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:False"
    check("the main process", lambda: ready.wait(60))
    turn.set()
    child.join()
    assert child.exitcode == 0
