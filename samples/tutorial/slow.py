"""Stage 1 of docs/tutorial-pytorch.md: an ordinary loop."""

import torch
from denoiser import STEPS, UNTIMED, batches, model, now, optimizer, print_result, scheduler


def train_step(batch: torch.Tensor) -> float:
    clean = batch.to("cuda")
    noisy = clean + noise * torch.randn_like(clean)
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(noisy), clean)
    loss.backward()
    optimizer.step()
    scheduler.step()
    return loss.item()


for step, batch in enumerate(batches):
    if step == UNTIMED:
        began = now()
    noise = 1 - 0.9 * step / STEPS
    loss = train_step(batch)

print_result(loss, began)
