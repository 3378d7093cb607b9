"""An ordinary PyTorch loop. To see what keeps its step from being one CUDA graph:

stepgraph-check -- python before.py
"""

import torch

import stepgraph

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).cuda()
data = torch.randn(60, 16, 32)


def schedule(step: int) -> float:
    return 0.01 / (1 + 0.1 * step)


optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=True)
losses = []
for step in range(len(data)):
    with stepgraph.step():
        inputs = data[step].to("cuda", non_blocking=True)
        optimizer.param_groups[0]["lr"] = schedule(step)
        optimizer.zero_grad()
        loss = (model(inputs) - inputs[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

print(f"last loss: {losses[-1]:.6f}")
