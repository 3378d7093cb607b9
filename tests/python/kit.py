"""Runs a scenario with and without a Step, and compares what comes out."""

import os

import pytest
import torch
from torch import nn

import stepgraph

DEVICE = os.environ.get("STEPGRAPH_TEST_DEVICE", "cpu")


def network(*middle):
    return nn.Sequential(nn.Linear(6, 12), nn.Tanh(), *middle, nn.Linear(12, 3)).to(DEVICE)


def batch(index, rows=8):
    source = torch.Generator().manual_seed(index)
    return torch.randn(rows, 6, generator=source).to(DEVICE)


def train_on(model, optimizer, x):
    optimizer.zero_grad()
    loss = (model(x) - x[:, :3]).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


def comparable(value):
    if isinstance(value, (nn.Module, torch.optim.Optimizer)):
        state = value.state_dict()
        return state.get("state", state)
    return [comparable(item) for item in value] if isinstance(value, list) else value


def matches_eager(scenario, replays=3, tolerance=2e-5, **options):
    """`scenario` takes a wrapper. Returns the report of its first Step."""
    steps = []

    def wrap(function):
        steps.append(stepgraph.Step(function, **options))
        return steps[-1]

    outcomes = []
    for wrapper in (lambda function: function, wrap):
        torch.manual_seed(0)
        outcomes.append(comparable(scenario(wrapper)))
    torch.testing.assert_close(outcomes[1], outcomes[0], rtol=tolerance, atol=tolerance)
    assert all(step.report().replays >= replays for step in steps), [str(s.report()) for s in steps]
    return steps[0].report()


def refusal(step, arguments=lambda i: (batch(i),), calls=12, kind=stepgraph.HazardError):
    """The error, which must come before any replay."""
    with pytest.raises(kind) as caught:
        for i in range(calls):
            step(*arguments(i))
    assert step.report().replays == 0
    return caught.value


def source_of(hazard):
    with open(hazard.file) as file:
        return file.readlines()[hazard.line - 1].strip()
