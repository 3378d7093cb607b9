"""Calls the pause functions as SGLang and its trainers call torch_memory_saver."""

import warnings

import torch

import stepgraph as saver

SIZE = 1 << 24


def pool_of(tensor):
    for segment in torch.cuda.memory_snapshot():
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]:
            return tuple(segment["segment_pool_id"])
    raise AssertionError("the tensor is in no segment")


def graphs_share_a_handle():
    handle, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
    x = torch.ones(1, device="cuda")
    graphs, results = [torch.cuda.CUDAGraph() for _ in range(3)], []
    for graph, tag in zip(graphs, ("cuda_graph", "cuda_graph", "draft"), strict=True):
        with saver.cuda_graph(cuda_graph=graph, pool=handle, stream=stream, tag=tag):
            results.append((x.expand(SIZE) * 2).sum())
    assert graphs[0].pool() == graphs[1].pool() != graphs[2].pool()
    assert pool_of(results[0]) == pool_of(results[1]) == graphs[0].pool()
    saver.pause(tag="cuda_graph")
    graphs[2].replay()
    assert results[2].item() == 2 * SIZE
    saver.resume(tag="cuda_graph")
    x.fill_(4)
    for graph, result in zip(graphs, results, strict=True):
        graph.replay()
        assert result.item() == 8 * SIZE


def backups_are_read():
    with saver.region(tag="weights", enable_cpu_backup=True):
        first = torch.zeros(SIZE, device="cuda")
        weight = torch.arange(SIZE, device="cuda").view(-1, 64)
        with saver.disable():
            outside = torch.full((SIZE,), 3, device="cuda")
        later = torch.full((5,), 7, device="cuda", dtype=torch.bfloat16)
    with saver.region(tag="kv_cache"):
        cache = torch.ones(SIZE, device="cuda")
    assert pool_of(outside) == (0, 0) != pool_of(later)
    wanted = weight.cpu()
    assert saver.get_cpu_backup(weight) is None
    saver.pause()
    assert outside.sum().item() == 3 * SIZE
    assert saver.get_cpu_backup(cache) is None and saver.get_cpu_backup(outside) is None
    assert torch.equal(saver.get_cpu_backup(weight[9:].t()), wanted[9:].t())
    assert saver.get_cpu_backup(later).tolist() == [7] * 5
    saver.get_cpu_backup(first).fill_(1)
    shared = saver.get_cpu_backup(later, zero_copy=True)
    shared.fill_(8)
    saver.resume()
    assert first.sum().item() == 0 and later.tolist() == [8] * 5
    # This gives the backup's memory back, unless something still holds it.
    del first, weight
    torch.cuda.empty_cache()
    assert shared.tolist() == [8] * 5


def unused_tags_are_ignored():
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        saver.pause(tag="never used")
        saver.resume(tag="never used")
        assert not heard
        saver.pause("weigths")
    assert "'weights'" in str(heard[0].message)


assert saver.enabled
with saver.disable():
    saver.pause(tag="cuda_graph")
graphs_share_a_handle()
backups_are_read()
unused_tags_are_ignored()
print("every call of torch_memory_saver worked")
