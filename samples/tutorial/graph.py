"""Stage 3 of docs/tutorial-pytorch.md: the step as a verified graph."""

import torch
from denoiser import STEPS, UNTIMED, batches, model, now, optimizer, print_result, scheduler

import stepgraph

noise = stepgraph.Value()


@stepgraph.Step
def train_step(batch: torch.Tensor) -> torch.Tensor:
    clean = batch.to("cuda")
    noisy = clean + noise * torch.randn_like(clean)
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(noisy), clean)
    loss.backward()
    optimizer.step()
    scheduler.step()
    return loss


for step, batch in enumerate(batches):
    if step == UNTIMED:
        began = now()
    noise.set(1 - 0.9 * step / STEPS)
    if step == 50:
        loss = train_step.verify(batch)
        print("step 50 is verified")
    else:
        loss = train_step(batch)

print_result(loss.item(), began)
print(train_step.report())
