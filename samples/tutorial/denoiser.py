"""What the stages of docs/tutorial-pytorch.md share: a small model, its data, and a clock."""

import time

import torch
from torch import nn

STEPS, UNTIMED = 600, 100

torch.manual_seed(0)
hidden = [layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())]
model = nn.Sequential(*hidden, nn.Linear(64, 64)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
batches = torch.randn(STEPS, 32, 8) @ torch.randn(8, 64) / 3  # On the host, as a loader's are.


def now() -> float:
    """Seconds. It first waits for the GPU, which may be many steps behind the host."""
    torch.cuda.synchronize()
    return time.perf_counter()


def print_result(loss: float, began: float) -> None:
    milliseconds = 1000 * (now() - began) / (STEPS - UNTIMED)
    print(f"last loss {loss:.4f}, {milliseconds:.3f} ms a step")
