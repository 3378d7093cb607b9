"""A training script with no marks: torch_unmarked.py faulty|clean eager.

It opens with a long evaluation, accumulates gradients, follows a schedule and logs now and then.
"""

import math
import sys

import torch
from torch.nn.functional import cross_entropy

STEPS, MICRO_STEPS = 60, 4
faulty = sys.argv[1] == "faulty"
model = torch.nn.Sequential(
    torch.nn.Embedding(50, 32),
    *(torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU()) for _ in range(6)),
    torch.nn.Linear(32, 50),
).cuda()
rate = 1e-3 if faulty else torch.tensor(1e-3, device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True, capturable=True)
tokens = torch.randint(50, (MICRO_STEPS, 64), device="cuda")


@torch.no_grad()
def evaluate(batches):
    return sum(cross_entropy(model(tokens[0]), tokens[1]).item() for _ in range(batches)) / batches


def train_step():
    optimizer.zero_grad()
    for batch in tokens:
        loss = cross_entropy(model(batch), batch) / MICRO_STEPS
        loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()  # expect: frozen-value
    return loss


for index in range(STEPS):
    if index % 12 == 0:
        print("validation loss", evaluate(300 if index == 0 else 5))
    scheduled = 1e-3 * math.cos(index / STEPS)
    if faulty:
        optimizer.param_groups[0]["lr"] = scheduled
    else:
        rate.fill_(scheduled)
    loss = train_step()
    if index % 5 == 0:
        size = torch.stack([p.norm() for p in model.parameters()]).sum()
        print("loss", (loss * MICRO_STEPS).item(), "size", size.item())
