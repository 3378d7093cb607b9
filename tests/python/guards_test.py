"""A change between calls takes effect at the very next call."""

import functools
import gc
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import pytest
import readers
import torch
from kit import DEVICE, batch, matches_eager, network, train_on
from torch import nn
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.flop_counter import FlopCounterMode

import stepgraph
from stepgraph._runtime.state import walk
from stepgraph._runtime.state.reads import Reads


@pytest.mark.parametrize("way", [v for k, v in vars(readers).items() if k.startswith("reading_")])
def test_a_value_is_guarded_however_it_is_reached(way, monkeypatch):
    read, change = way(monkeypatch)
    step, x = stepgraph.Step(lambda x: x * read()), batch(0)
    for _ in range(5):
        assert torch.equal(step(x), x)
    assert step.report().replays == 2
    change()
    assert torch.equal(step(x), x * 2)


def test_objects_that_the_collector_has_frozen_are_guarded():
    read, change = readers.reading_a_cell(None)
    step, x = stepgraph.Step(lambda x: x * read()), batch(0)
    gc.freeze()
    try:
        for _ in range(5):
            step(x)
        change()
        assert torch.equal(step(x), x * 2)
        assert gc.get_freeze_count() > 10_000
    finally:
        gc.unfreeze()


CHANGES = {
    "eval": lambda model: model[2].eval(),
    "freezing": lambda model: model[0].weight.requires_grad_(False),
    "forward hook": lambda model: model[0].register_forward_hook(lambda _, __, y: y * 2),
    "tensor hook": lambda model: model[0].bias.register_hook(lambda gradient: gradient * 9),
    "attribute": lambda model: setattr(model[2], "momentum", 0.9),
    "new memory": lambda model: setattr(model[0].weight, "data", model[0].weight.data * 2),
    "new buffer": lambda model: setattr(model[2], "running_mean", model[2].running_mean + 1),
    "new layer": lambda model: model.__setitem__(1, nn.ReLU()),
    "added layer": lambda model: model.append(nn.Tanh()),
    "patched forward": lambda model: setattr(model[1], "forward", torch.sin),
    "new class": lambda model: setattr(model[1], "__class__", nn.Sigmoid),
    "loaded weights": lambda model: model.load_state_dict(network(nn.BatchNorm1d(12)).state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model_is_followed(change):
    def scenario(wrap):
        model = network(nn.BatchNorm1d(12))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = wrap(lambda x: train_on(model, optimizer, x))
        for i in range(10):
            if i == 5:
                CHANGES[change](model)
            step(batch(i))
        return model

    matches_eager(scenario, replays=4)


def test_state_that_the_body_does_not_read_may_change_freely():
    @dataclass
    class Trainer:
        model: nn.Module
        optimizer: torch.optim.Optimizer
        history: list
        state: dict
        step: int = 0

        @stepgraph.Step
        def train(self, x):
            return train_on(self.model, self.optimizer, x * self.state["scale"])

    model = network()
    trainer = Trainer(model, torch.optim.SGD(model.parameters(), 0.1), [], {"scale": 2})
    for trainer.step in range(8):
        trainer.state["step"] = trainer.step
        trainer.history.append(trainer.train(batch(0)))
    report = trainer.train.report()
    assert (report.captures, report.replays) == (1, 5)
    assert "Trainer.state['scale']" in report.guarded


def test_a_lookup_by_name_guards_no_more_than_it_names():
    state = SimpleNamespace(step=0, table={"a": 2.0, "b": 0}, key="a")

    @stepgraph.Step
    def step(x):
        if hasattr(state, "limit"):
            return x * state.step
        return x * state.table[state.key]

    for state.step in range(8):
        state.table["b"] += 1
        assert torch.equal(step(batch(0)), batch(0) * 2)
    assert step.report().replays == 5


def test_a_forward_that_is_replaced_on_its_class_is_followed():
    def scenario(wrap):
        model = network()
        step = wrap(torch.no_grad()(lambda x: model(x)))
        results = [step(batch(i)) for i in range(5)]
        with mock.patch.object(nn.Tanh, "forward", lambda _, x: x.sin()):
            results += [step(batch(i)) for i in range(5)]
        return [*results, step(batch(0))]

    assert matches_eager(scenario, replays=4).captures == 2


def test_a_step_that_is_reloaded_in_place_is_followed():
    step = stepgraph.Step(lambda x: x + 1)
    for i in range(5):
        step(batch(i))
    step.__wrapped__.__code__ = (lambda x: x + 2).__code__
    assert torch.equal(step(batch(0)), batch(0) + 2)


def test_states_that_alternate_keep_a_graph_each():
    def scenario(wrap):
        model = network(nn.BatchNorm1d(12))
        step = wrap(torch.no_grad()(lambda x: model(x)))
        return [(model.train(i % 2 == 0), step(batch(i)))[1] for i in range(14)]

    assert matches_eager(scenario, replays=6).captures == 2


def test_autocast_around_the_call_is_followed():
    def scenario(wrap):
        model = network()
        step, results = wrap(lambda x: model(x).detach()), []
        for i in range(10):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=i > 4):
                results.append(step(batch(i)))
            model[0].weight.data.mul_(1.5)
        return results

    matches_eager(scenario, replays=4)


def test_a_plain_assignment_in_the_body_is_repeated():
    def scenario(wrap):
        model = network(nn.Dropout(0.5))
        step, seen = wrap(lambda x: model.train()(x).detach()), []
        for i in range(7):
            model.eval()
            seen += [step(batch(i)), model[2].training]
        return seen

    matches_eager(scenario)


def test_what_compiled_code_reads_is_guarded():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([network()])
            self.layers[0].scale = 1.0

        def forward(self, x):
            for layer in self.layers:
                x = layer(x) * layer.scale
            return x

    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    def scenario(wrap):
        torch._dynamo.reset()
        graphs.clear()
        model = Scaled()
        compiled = torch.compile(model, backend=backend, dynamic=False)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = wrap(lambda x: train_on(compiled, optimizer, x))
        for i in range(10):
            model.layers[0].scale = 1.0 if i < 5 else 3.0
            step(batch(i))
        return [model, len(graphs)]

    matches_eager(scenario, replays=4)
    assert len(graphs) == 2


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_a_scripted_module_is_guarded():
    def scenario(wrap):
        model = torch.jit.script(network(nn.BatchNorm1d(12)))
        step = wrap(torch.no_grad()(lambda x: model(x)))
        return [(model.train(i < 6), step(batch(i)))[1] for i in range(12)]

    matches_eager(scenario)


def test_a_debugger_gets_its_trace_function_back():
    def tracer(*_):
        return None

    step, before = stepgraph.Step(lambda x: x + 1), sys.gettrace()
    sys.settrace(tracer)
    try:
        for i in range(4):
            step(batch(i))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)


def test_a_square_tensor_that_is_transposed_in_place_is_followed():
    weights = batch(0, 6)
    step = stepgraph.Step(lambda x: x @ weights)
    for i in range(10):
        if i == 5:
            weights.t_()
        torch.testing.assert_close(step(batch(i)), batch(i) @ weights)


@pytest.mark.parametrize("shape", [(6, 8), (4, 6), (48,)])
def test_a_tensor_that_is_reshaped_where_it_lies_is_followed(shape):
    weights = batch(0)
    step = stepgraph.Step(lambda: weights.sum(0))
    for i in range(14):
        if i == 7:
            weights.resize_(shape)
        torch.testing.assert_close(step(), weights.sum(0))
    assert step.report().captures == 2


def test_a_gradient_that_is_given_other_memory_is_followed():
    def scenario(wrap):
        model = network()
        step = wrap(lambda x: model(x).sum().backward())
        for i in range(14):
            if i == 10:
                model[0].bias.grad.data = torch.ones_like(model[0].bias)
            step(batch(i))
        return [parameter.grad for parameter in model.parameters()]

    matches_eager(scenario)


def test_a_comprehension_reads_each_tensor_once_and_misses_none():
    def lookups(count):
        tensors = [batch(0) for _ in range(count)]
        tensors[-1].scale = 1
        step = stepgraph.Step(lambda: sum([t.sum() * getattr(t, "scale", 0) for t in tensors]))
        with mock.patch.object(walk, "read_attribute", wraps=walk.read_attribute) as lookup:
            for _ in range(6):
                step()
        tensors[-1].scale = 2
        torch.testing.assert_close(step(), batch(0).sum() * 2)
        return lookup.call_count

    assert lookups(40) < 2.5 * lookups(20)


def test_a_loop_after_a_host_part_walks_its_dict_once():
    def notes(count):
        scales, part = dict.fromkeys(range(count), 1), stepgraph.eager(lambda: None)

        def body(x):
            part()
            for scale in scales.values():
                x = x * scale
            return x

        step = stepgraph.Step(body)
        with mock.patch.object(Reads, "note", autospec=True, side_effect=Reads.note) as note:
            for _ in range(6):
                step(batch(0))
        scales[count - 1] = 2
        assert torch.equal(step(batch(0)), batch(0) * 2)
        return note.call_count

    assert notes(40) < 2.5 * notes(20)


def test_two_steps_may_freeze_and_thaw_one_model():
    def scenario(wrap):
        maker, critic = network(), nn.Linear(3, 1).to(DEVICE)
        optimizers = [torch.optim.SGD(it.parameters(), 0.1) for it in (maker, critic)]

        def update(x, trains_critic):
            critic.requires_grad_(trains_critic)
            optimizers[trains_critic].zero_grad()
            critic(maker(x)).square().mean().backward()
            optimizers[trains_critic].step()

        steps = [wrap(functools.partial(update, trains_critic=it)) for it in (False, True)]
        for i in range(18):
            steps[i % 2](batch(i))
        return [maker, critic, critic.weight.requires_grad]

    matches_eager(scenario)


def test_compiled_code_is_followed_into_properties_methods_and_callables():
    class Factor:
        first = second = third = 1.0

        @property
        def through(self):
            return self.first

        def apply(self, x):
            return x * self.second

        def __call__(self, x):
            return x * self.third

    factors = [Factor()]

    def function(x):
        for factor in factors:
            x = factor(factor.apply(x)) * factor.through
        return x

    step = stepgraph.Step(torch.compile(function, backend="eager", dynamic=False))
    for name in ("unread", "first", "second", "third"):
        setattr(factors[0], name, 2.0)
        for i in range(4):
            assert torch.equal(step(batch(i)), function(batch(i)))
    assert step.report().replays == 4


def test_a_call_under_a_dispatch_mode_is_always_eager():
    model = network()
    step = stepgraph.Step(lambda x: model(x).sum().backward())
    for i in range(10):
        step(batch(i))
        with FlopCounterMode(display=False) as counter:
            step(batch(i))
        assert counter.get_total_flops() == 2 * 8 * (2 * 6 * 12 + 3 * 12 * 3)
    report = step.report()
    assert report.captures == 1 and 5 <= report.replays <= 7
    assert "dispatch mode" in report.eager_because


def test_a_step_under_a_transform_is_part_of_it():
    step = stepgraph.Step(lambda x: x.square().sum())
    for i in range(6):
        step(x := batch(i))
        torch.testing.assert_close(torch.func.grad(step)(x), 2 * x)
        torch.testing.assert_close(torch.func.vmap(step)(x), x.square().sum(1))
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(step(forward_ad.make_dual(x, x))).tangent
        torch.testing.assert_close(tangent, 2 * x.square().sum())
    assert step.report().replays == 3


class Doubling(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * 2 if function is torch.tanh else result


@pytest.mark.parametrize(
    "make",
    [Doubling, lambda: saved_tensors_hooks(torch.Tensor.bfloat16, torch.Tensor.float)],
    ids=["function mode", "saved tensors"],
)
def test_what_intercepts_a_call_from_outside_is_followed(make):
    def scenario(wrap):
        model, late = network(), make()
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        step = wrap(lambda x: train_on(model, optimizer, x))
        for i in range(10):
            x = batch(i)
            with late if i > 4 else torch.device("cpu") if make is Doubling else nullcontext():
                step(x)
        return model

    matches_eager(scenario, replays=4)
