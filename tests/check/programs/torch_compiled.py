"""A model under torch.compile: torch_compiled.py faulty|clean eager|graph.

With `graph`, the compiler captures graphs of its own, and the rest stays eager on purpose.
"""

import sys

import torch

faulty, graph = sys.argv[1] == "faulty", sys.argv[2] == "graph"
mode = "reduce-overhead" if graph else None
weight = torch.randn(32, 8, device="cuda", requires_grad=True)
batches = torch.randn(10, 16, 32, device="cuda")
batch = torch.empty(16, 32, device="cuda")
optimizer = torch.optim.SGD([weight], lr=0.01)


@torch.compile(mode=mode, dynamic=False)  # expect: changing-address
def loss_of(x):
    return (x.sin() @ weight).relu().square().mean()


for index in range(len(batches)):
    batch.copy_(batches[index])
    fresh = batch.clone() if index % 2 else batch
    with torch.cuda.nvtx.range("step"):
        optimizer.zero_grad()
        loss = loss_of(fresh if faulty else batch)
        loss.backward()
        optimizer.step()
        if faulty or graph:
            print(loss.item())  # expect: host-sync pageable-copy?
