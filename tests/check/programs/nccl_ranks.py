"""Two ranks that average gradients with NCCL: nccl_ranks.py faulty|clean eager|graph."""

import os
import subprocess
import sys
import tempfile


def train(faulty, graph):
    import torch
    import torch.distributed as dist

    rank = int(os.environ["RANK"])
    dist.init_process_group("nccl", f"file://{os.environ['STORE']}", rank=rank, world_size=2)
    weights = torch.ones(256, device="cuda")

    def step():
        gradient = weights * 0.5
        dist.all_reduce(gradient)
        weights.sub_(gradient, alpha=0.1)
        if faulty and rank == 1:
            torch.cuda.synchronize()  # expect: host-sync

    captured = torch.cuda.CUDAGraph()
    for index in range(6):
        if graph and index == 3:
            with torch.cuda.graph(captured, capture_error_mode="thread_local"):
                step()
        with torch.cuda.nvtx.range("step"):
            captured.replay() if graph and index >= 3 else step()
    torch.cuda.synchronize()
    del captured
    dist.destroy_process_group()


def launch():
    # NCCL lets ranks share a GPU only if it takes them for different hosts.
    shared = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", **os.environ}
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [sys.executable, *sys.argv],
                env={**shared, "RANK": rank, "NCCL_HOSTID": rank, "STORE": f"{folder}/store"},
            )
            for rank in "01"
        ]
        sys.exit(sum(abs(rank.wait()) for rank in ranks))


if "STORE" in os.environ:
    train(sys.argv[1] == "faulty", sys.argv[2] == "graph")
else:
    launch()
