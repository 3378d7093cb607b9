"""The loop of before.py, with its step as one CUDA graph."""

import torch

import stepgraph

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).cuda()
data = torch.randn(60, 16, 32)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + 0.1 * step))


@stepgraph.Step
def train_step(batch: torch.Tensor) -> torch.Tensor:
    inputs = batch.to("cuda")
    optimizer.zero_grad()
    loss: torch.Tensor = (model(inputs) - inputs[:, :1]).square().mean()
    loss.backward()
    optimizer.step()
    scheduler.step()
    return loss


losses = [train_step(batch) for batch in data]
print(train_step.report())
print(f"last loss: {losses[-1].item():.6f}")
