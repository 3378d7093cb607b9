"""Many small PyTorch steps, each under a range of its own: torch_steps.py faulty|clean eager|graph.

Most pass their scalars inside structs, beside padding and unused array slots.
"""

import sys

import torch
from torch.nn import functional

faulty, graph = sys.argv[1] == "faulty", sys.argv[2] == "graph"
x = torch.randn(32, 32, device="cuda")
half = x.bfloat16()
counts = torch.arange(32, device="cuda")
state = {"average": torch.zeros_like(x)}
mask = x > 0


def scalars(i):
    x.t()[::2].mul(0.9**i)  # expect: frozen-value
    x.clamp(max=1 + i)  # expect: frozen-value
    x.masked_fill(mask, -0.3 * i)  # expect: frozen-value
    half.div(1 + 0.37 * i)  # expect: frozen-value
    torch.full_like(half, 0.25 * i)  # expect: frozen-value
    counts.add(i)  # expect: frozen-value
    torch.arange(i, i + 32, device="cuda")  # expect: frozen-value
    x.double().pow(3.1 + i / 7)  # expect: frozen-value
    torch.addmm(x, x, x, alpha=1 / (i + 1))  # expect: frozen-value
    functional.dropout(x, 0.1 + 0.05 * i)  # expect: frozen-value
    torch._foreach_mul([x, x], [0.5, 1 / (i + 3)])  # expect: frozen-value


def addresses(i):
    x[i].relu()  # expect: changing-address
    if faulty:
        state["average"] = torch.add(state["average"], x)  # expect: changing-address
    else:
        state["average"].add_(x)


class Reads(torch.autograd.Function):
    @staticmethod
    def forward(_, value):
        return value * 2

    @staticmethod
    def backward(_, gradient):
        if faulty:
            torch.cuda.synchronize()  # expect: host-sync
        return gradient * 2


def backward(_):
    Reads.apply(x.detach().requires_grad_()).sum().backward()


def make_model_step():
    """No hazard in either form: convolution, recurrence, attention, random numbers and Adam."""
    layers = torch.nn.ModuleList(
        [
            torch.nn.Embedding(32, 32),
            torch.nn.Conv1d(32, 32, 3, padding=1),
            torch.nn.BatchNorm1d(32),
            torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True),
        ]
    ).cuda()
    recurrent = torch.nn.LSTM(32, 32).cuda()
    parameters = [*layers.parameters(), *recurrent.parameters()]
    optimizer = torch.optim.Adam(parameters, capturable=True)

    def model(_):
        optimizer.zero_grad()
        hidden = torch.randint(32, (4, 32), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            for layer in layers:
                hidden = layer(hidden)
        hidden = recurrent(hidden.float() + torch.randn_like(hidden))[0]
        state["loss"] = torch.cat([hidden, hidden.flip(1)]).sort().values.cumsum(1).std()
        state["loss"].backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()

    return model


def replay_over_freed_tensor():
    table = torch.ones(1000, device="cuda")
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        table.mul_(2)  # expect in graph: freed-memory
    if faulty:
        del table
    state["others"] = [torch.zeros(1000, device="cuda") for _ in range(4)]
    captured.replay()


if graph:
    replay_over_freed_tensor()
else:
    for step in (scalars, addresses, backward, make_model_step()):
        for index in range(12):
            state[index] = torch.empty(index * 200, device="cuda").fill_(index / 3)
            with torch.cuda.nvtx.range(f"step {step.__name__}"):
                step(index if faulty else 1)
torch.cuda.synchronize()
