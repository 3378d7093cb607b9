"""A change between calls takes effect at the very next call."""

import functools
import gc
import sys
import threading
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy
import pytest
import torch
from kit import DEVICE, batch, matches_eager, network, train_on
from torch import nn

import stepgraph

SCALE = 1.0


class Slotted:
    __slots__ = ("scale",)


class Settings:
    shared = 1.0

    def __init__(self):
        self.inner = SimpleNamespace(scale=1.0)

    @property
    def through(self):
        return self.inner


def reading_a_global(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 1.0)
    return lambda: SCALE, lambda: monkeypatch.setattr(sys.modules[__name__], "SCALE", 2.0)


def reading_a_cell(_):
    scale = 1.0

    def change():
        nonlocal scale
        scale = 2.0

    return lambda: sum(scale for _ in range(1)), change


def reading_a_class(monkeypatch):
    monkeypatch.setattr(Settings, "shared", 1.0)
    made = Settings()
    return lambda: made.shared, lambda: setattr(Settings, "shared", 2.0)


def reading_a_shadowed_class_attribute(_):
    made = Settings()
    return lambda: made.shared, lambda: setattr(made, "shared", 2.0)


def reading_a_property(_):
    made = Settings()
    return lambda: made.through.scale, lambda: setattr(made.inner, "scale", 2.0)


def reading_a_slot(_):
    made = Slotted()
    made.scale = 1.0
    return lambda: made.scale, lambda: setattr(made, "scale", 2.0)


def reading_a_missing_attribute(_):
    made = Settings()
    return lambda: getattr(made, "late", 1.0), lambda: setattr(made, "late", 2.0)


def reading_a_missing_key(_):
    table = {}
    return lambda: table.get("scale", 1.0), lambda: table.update(scale=2.0)


def reading_a_computed_key(_):
    table = {"a1": {"b": 1.0}}
    return lambda: table["a" + str(1)]["b"], lambda: table["a1"].update(b=2.0)


def reading_an_item_of_a_call(_):
    items = [SimpleNamespace(scale=1.0)]
    return lambda: next(iter(items)).scale, lambda: setattr(items[0], "scale", 2.0)


def reading_a_deque(_):
    items = deque([1.0], maxlen=1)
    return lambda: sum(items), lambda: items.append(2.0)


def reading_a_set(_):
    flags = {"a"}
    return lambda: 1.0 + ("b" in flags), lambda: (flags.clear(), flags.add("b"))


def reading_an_array(_):
    array = numpy.ones(2)
    return lambda: float(array[0]), lambda: array.fill(2)


def reading_through_a_partial(_):
    made = SimpleNamespace(scale=1.0)
    return functools.partial(lambda it: it.scale, made), lambda: setattr(made, "scale", 2.0)


def reading_a_thread_local(_):
    local = threading.local()
    local.scale = 1.0
    return lambda: local.scale, lambda: setattr(local, "scale", 2.0)


def reading_the_environment(monkeypatch):
    import os

    monkeypatch.setenv("SCALE", "1")
    return lambda: float(os.environ["SCALE"]), lambda: monkeypatch.setenv("SCALE", "2")


@pytest.mark.parametrize("way", [v for k, v in list(globals().items()) if k.startswith("reading_")])
def test_a_value_is_guarded_however_it_is_reached(way, monkeypatch):
    read, change = way(monkeypatch)
    step, x = stepgraph.Step(lambda x: x * read()), batch(0)
    for _ in range(5):
        assert torch.equal(step(x), x)
    assert step.report().replays == 2
    change()
    assert torch.equal(step(x), x * 2)


def test_objects_that_the_collector_has_frozen_are_guarded():
    read, change = reading_a_cell(None)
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
