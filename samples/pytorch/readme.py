import torch

import stepgraph

model = torch.nn.Linear(32, 1).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)


@stepgraph.Step
def train_step(batch: torch.Tensor) -> torch.Tensor:
    x = batch.to("cuda")
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), x[:, :1])
    loss.backward()
    optimizer.step()
    return loss


losses = [train_step(batch) for batch in torch.randn(200, 64, 32)]
print(f"loss {losses[-1].item():.4f} after {train_step.report().replays} graph replays")
