"""What passes between a body and the parts of it that are marked with stepgraph.eager."""

import pytest
import torch
from kit import DEVICE, batch, matches_eager, network, refusal, train_on
from torch.utils.checkpoint import checkpoint

import stepgraph


def test_a_part_runs_under_the_autocast_around_it():
    def scenario(wrap):
        model, kinds = network(), []
        look = stepgraph.eager(lambda x: kinds.append(model(x).element_size()))

        @wrap
        def step(x):
            with torch.autocast(DEVICE, torch.bfloat16):
                look(x)

        for i in range(6):
            step(batch(i))
        return kinds

    matches_eager(scenario)


def test_a_part_that_raises_leaves_what_came_before_it():
    @stepgraph.eager
    def check(loss):
        if loss > 50:
            raise FloatingPointError

    def scenario(wrap):
        model, gradients = network(), []

        @wrap
        def step(x):
            model.zero_grad()
            (loss := (model(x) - x[:, :3]).square().mean()).backward()
            x.neg_()
            check(loss)

        for i in range(9):
            model.zero_grad()
            try:
                step(x := batch(i) * (100 if i == 7 else 1))
            except FloatingPointError:
                gradients += model[0].weight.grad, x
        assert gradients
        return [gradients, model[0].weight.grad]

    matches_eager(scenario)


def test_a_value_may_be_an_argument_that_a_part_sets():
    @stepgraph.eager
    def measure(value, x):
        value.set(x.max().item())

    def scenario(wrap):
        value = stepgraph.Value(device=DEVICE)
        step = wrap(lambda x, value: (measure(value, x), x * value)[1])
        return [step(batch(i), value) for i in range(6)]

    matches_eager(scenario)


def test_a_part_that_freezes_a_parameter_stops_the_step():
    model, calls = network(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    @stepgraph.eager
    def freeze_late():
        calls.append(None)
        model[0].weight.requires_grad_(len(calls) < 7)

    step = stepgraph.Step(lambda x: (freeze_late(), train_on(model, optimizer, x)))
    with pytest.raises(stepgraph.DriftError, match="requires_grad"):
        for i in range(7):
            step(batch(i))
    assert len(calls) == 7


def closing_over_a_tensor(x):
    total = x.sum()
    stepgraph.eager(lambda: total.item() and None)()


def filling_a_dict(x):
    stepgraph.eager(lambda out: out.update(is_fine=True))({})


def inside_a_checkpoint(x):
    y = checkpoint(torch.dropout, x.clone().requires_grad_(), 0.5, True, use_reentrant=False)
    stepgraph.eager(lambda: None)()
    y.sum().backward()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (closing_over_a_tensor, "uses a variable of the step"),
        (filling_a_dict, "changes a container"),
        (inside_a_checkpoint, "goes back to a random state"),
    ],
)
def test_what_a_replay_could_not_pass_on_is_refused(body, words):
    assert words in str(refusal(stepgraph.Step(body)))
