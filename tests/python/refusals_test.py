"""What a graph cannot repeat is refused, by its line, before any step is wrong."""

import csv
import ctypes
import io
import itertools
import logging
import os
import queue
import random
import threading
import time
import warnings
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import torch
from kit import DEVICE, batch, matches_eager, network, refusal, source_of, train_on

import stepgraph


def hazards():
    state = SimpleNamespace(count=0, log=[], pair=None, table={})
    numbers, source = itertools.count(), numpy.random.default_rng(0)
    logger = logging.Logger("test")
    logger.addHandler(logging.StreamHandler())

    add, weight = [].append, torch.ones((), device=DEVICE, requires_grad=True)
    start = (generator := torch.Generator(DEVICE)).get_state()

    write, rows, lines = io.StringIO().write, csv.writer(io.StringIO()), io.StringIO("\n" * 99)
    waiting, ones = queue.SimpleQueue(), (1 for _ in itertools.count())

    def counter(x):
        state.count += 1

    def growing_list(x):
        state.log.append(x.sum())

    def bound_method(x):
        add(x.sum())

    def counter_in_a_default(x, counts={"seen": 0}):  # noqa: B006
        counts["seen"] += 1

    def one_tensor_twice(x):
        state.first = state.second = x + 1

    def new_leaf(x):
        state.leaf = (x + 1).requires_grad_()

    def unused_graph(x):
        state.made, _ = x * weight, (x * weight).sum().backward()

    def rewinding(x):
        generator.set_state(start)

    def new_tuple(x):
        state.pair = (x + 1, x + 2)

    def python_draw(x):
        return x * random.random()

    def numpy_draw(x):
        return x * numpy.random.rand()

    def own_generator(x):
        return x * source.random()

    def iterator(x):
        return x * next(numbers)

    def printing(x):
        print("step")

    def logged(x):
        logger.error("step")

    def bound_write(x):
        write("step")

    def table_row(x):
        rows.writerow(["step"])

    def opened_file(x):
        open(os.devnull).close()

    def file_that_a_library_opens(x):
        Path(os.devnull).write_text("step")

    def next_line(x):
        return x * len(lines.readline())

    def clock(x):
        return x if time.monotonic() > 0 else -x

    def date(x):
        return x if datetime.now().year > 0 else -x

    def queued(x):
        waiting.put(None)

    def thread(x):
        threading.Thread(target=int).start()

    def sent(x):
        ones.send(None)

    def seeding(x):
        torch.default_generator.manual_seed(1)

    def value(x):
        return x * x.sum().item()

    def branch(x):
        return x if x.sum() > 0 else -x

    def mask(x):
        return x[x > 0]

    return {
        counter: "changes state.count",
        growing_list: "changes the length of state.log",
        bound_method: "changes the length of what add holds",
        counter_in_a_default: "changes counts['seen']",
        one_tensor_twice: "changes state.second",
        new_leaf: "changes state.leaf",
        unused_graph: "changes state.made",
        rewinding: "calls generator.set_state",
        new_tuple: "changes state.pair",
        python_draw: "changes Python's random state",
        numpy_draw: "changes NumPy's random state",
        own_generator: "changes the random state of source",
        iterator: "uses the iterator numbers",
        printing: "writes output through print",
        logged: "writes output through",
        bound_write: "writes output through write",
        table_row: "writes output through rows",
        opened_file: "calls open",
        file_that_a_library_opens: "writes output through",
        next_line: "reads from lines",
        clock: "calls time.monotonic",
        date: "calls datetime.now",
        queued: "calls waiting.put",
        thread: "starts a thread",
        sent: "uses the iterator ones",
        seeding: "calls torch.default_generator.manual_seed",
        value: "reads a tensor's values",
        branch: "reads a tensor's values",
        mask: "the shape of the result of index",
    }


@pytest.mark.parametrize("name", [function.__name__ for function in hazards()])
def test_a_hazard_is_named_with_its_line(name):
    function, words = next(item for item in hazards().items() if item[0].__name__ == name)
    error = refusal(stepgraph.Step(function, max_variants=2))
    found = [hazard for hazard in error.hazards if words in hazard.message]
    assert found, str(error)
    assert (found[0].file, found[0].line) == (__file__, function.__code__.co_firstlineno + 1)
    assert found[0].help and source_of(found[0]) in str(error)


def test_a_library_may_read_files_and_the_step_may_write_to_a_buffer_of_its_own():
    @stepgraph.Step
    def step(x):
        text = io.StringIO()
        text.write(Path(__file__).read_text()[:3])
        return x * len(text.getvalue())

    for i in range(5):
        assert torch.equal(step(batch(i)), batch(i) * 3)
    assert step.report().replays == 2


def test_a_counter_among_an_optimizers_values_is_named_with_its_line():
    model = network()
    optimizer = torch.optim.SGD([{"params": model.parameters(), "count": 0}], 0.1)
    optimizer.defaults["count"] = 0

    def step(x):
        train_on(model, optimizer, x)
        optimizer.param_groups[0]["count"] += 1

    error = refusal(stepgraph.Step(step, max_variants=2))
    assert source_of(error.hazards[0]).endswith("+= 1")


def test_all_hazards_are_listed_at_once_with_the_line_in_the_library():
    @stepgraph.Step
    def step(x):
        x = x * random.random()
        x = x * x.sum().item()
        return torch.unique(x)

    error = refusal(step)
    assert [
        source_of(hazard) for hazard in error.hazards if "changes between" not in hazard.message
    ] == [
        "x = x * random.random()",
        "x = x * x.sum().item()",
        "return torch.unique(x)",
    ]
    assert "torch/functional.py" in str(error)


def test_an_argument_that_keeps_changing_is_refused_once_and_never_captured():
    step = stepgraph.Step(lambda x, options: x * options["i"])
    error = refusal(step, lambda i: (batch(i), {"i": i}), calls=20)
    assert error.hazards[0].message == "argument 2['i'] keeps changing"
    assert step.report().captures == 0


def test_a_number_from_code_that_cannot_be_traced_is_refused():
    clock = ctypes.CDLL(None).rand
    error = refusal(stepgraph.Step(lambda x: x * clock()))
    assert error.hazards[0].message == "other of mul changes between calls"


def test_results_and_arguments_that_a_replay_cannot_make():
    assert "holds a object" in str(refusal(stepgraph.Step(lambda x: (x, object()))))
    weight = torch.ones(6, device=DEVICE, requires_grad=True)
    step = stepgraph.Step(lambda x: x.sum().backward())
    assert "autograd graph" in str(refusal(step, lambda i: (batch(i) * weight,)))
    part = stepgraph.eager(lambda: 2)
    assert "returns a value" in str(refusal(stepgraph.Step(lambda x: x * (part() or 1))))


@pytest.mark.parametrize("kind", [stepgraph.HazardError, KeyboardInterrupt, torch.OutOfMemoryError])
def test_a_capture_that_fails_leaves_everything_sound(kind):
    def scenario(wrap):
        model, state = network(torch.nn.Dropout(0.5)), SimpleNamespace(mode=0)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)

        def body(x):
            loss = train_on(model, optimizer, x)
            schedule.step()
            if torch.cuda.is_current_stream_capturing():
                state.mode = 1
                if kind is not stepgraph.HazardError:
                    raise kind()
                loss.item()

        step = wrap(body)
        for i in range(8):
            try:
                step(batch(i))
            except kind:
                gradient = model[0].weight.grad.clone()
                step = body
                step(batch(i))
                assert gradient.abs().sum() > 0
        assert step is body
        return [model, optimizer, schedule.last_epoch, state.mode]

    matches_eager(scenario, replays=0)


def test_a_capture_that_stops_halfway_puts_back_what_was_switched():
    def scenario(wrap):
        model, scaler = network(), torch.amp.GradScaler(DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            scaler.scale(loss := model(x).square().mean()).backward()
            scaler.step(optimizer)
            memory = model[0].bias.data
            model[0].bias.data = memory + 1
            model[2].requires_grad_(False)
            torch.set_grad_enabled(False)
            if torch.cuda.is_current_stream_capturing():
                loss.item()
            torch.set_grad_enabled(True)
            model[2].requires_grad_(True)
            model[0].bias.data = memory
            scaler.update()

        for i in range(8):
            step(batch(i))
        return model

    with pytest.warns(UserWarning, match="loss.item"):
        matches_eager(scenario, replays=0, on_hazard="eager")


def test_a_gradient_that_gets_new_memory_is_refused():
    weight = torch.ones(6, device=DEVICE, requires_grad=True)

    @stepgraph.Step
    def step(x):
        (x * weight).sum().backward()
        weight.grad.data = weight.grad.data.clamp(-1, 1)

    assert "changes the memory of" in str(refusal(step))


def test_an_argument_that_a_copy_cannot_stand_for_is_refused():
    for change in (
        lambda x: x.unsqueeze_(0),
        lambda x: setattr(x, "data", x.data.clamp(0, 1)),
        lambda x: setattr(x, "is_seen", True),
    ):
        assert "or an attribute of an argument" in str(refusal(stepgraph.Step(change)))
    norm = torch.nn.BatchNorm1d(6, affine=False).to(DEVICE)
    step = stepgraph.Step(lambda x, mean: norm(x) + mean)
    assert "shares its memory" in str(refusal(step, lambda i: (batch(i), norm.running_mean)))
    state = SimpleNamespace(last=batch(0))

    def both_ways(x, passed):
        state.last = x + 1
        return passed.last

    error = refusal(stepgraph.Step(both_ways), lambda i: (batch(i), state))
    assert "also has through an argument" in str(error)


def test_falling_back_warns_once_and_stays_right():
    def scenario(wrap):
        model, log = network(), []
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        step = wrap(lambda x: log.append(train_on(model, optimizer, x).item()))
        for i in range(14):
            step(batch(i))
        return [model, optimizer, log]

    with pytest.warns(UserWarning, match="runs eagerly") as warned:
        report = matches_eager(scenario, replays=0, on_hazard="eager", max_variants=2)
    assert [warning.filename for warning in warned] == [__file__]
    assert "the length of log" in report.eager_because


def hidden_number():
    """Guards cannot see into it."""
    memory = ctypes.c_double(1)
    return memory, ctypes.pointer(memory).__getitem__


def test_an_audit_finds_what_guards_cannot_see():
    memory, read = hidden_number()
    step = stepgraph.Step(lambda x: x * read(0))
    for i in range(6):
        step(batch(i))
    memory.value = 2
    step.audit()
    for _ in range(2):
        with pytest.raises(stepgraph.DriftError, match="seen: 1.0, 2.0") as caught:
            step(batch(0))
    assert caught.value.last_verified == 3
    step.reset()
    assert torch.equal(step(batch(0)), batch(0) * 2)


def test_verify_is_a_call_and_has_no_effect_when_it_fails():
    memory, read = hidden_number()

    def scenario(wrap):
        model = network(torch.nn.BatchNorm1d(12), torch.nn.Dropout(0.5))
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
        step = wrap(lambda x: (train_on(model, optimizer, x * read(0)), schedule.step())[0])
        losses = [step(batch(i)) for i in range(5)]
        losses.append(getattr(step, "verify", step)(batch(5)))
        if hasattr(step, "verify"):
            memory.value = 2
            with pytest.raises(stepgraph.VerifyError, match="differs") as caught:
                step.verify(batch(6))
            assert caught.value.tensor
            memory.value = 1
        gradient = model[0].weight.grad.clone()
        return [model[0].weight, model[4], gradient, losses, step(batch(6)), schedule.last_epoch]

    matches_eager(scenario, tolerance=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"warm_up": 0}, {"max_variants": 0}, {"audit_every": -1}, {"on_hazard": "warn"}, {"tag": ""}],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(stepgraph.UsageError, match=next(iter(options))):
        stepgraph.Step(**options)(print)


def test_misuse_has_a_clear_error(monkeypatch):
    step, loop = stepgraph.Step(lambda x: x), []
    loop.append(loop)
    with pytest.raises(stepgraph.UsageError, match="contains itself"):
        step(loop)
    with pytest.raises(stepgraph.UsageError, match="not yet warmed up"):
        step.verify(batch(0))
    monkeypatch.setattr("stepgraph._runtime.cuda_device.open_device", lambda *_: None)
    with pytest.raises(stepgraph.UsageError, match="needs a CUDA device"):
        stepgraph.Step(abs)(1)
    monkeypatch.setenv("STEPGRAPH_MODE", "eager")
    assert stepgraph.Step(abs)(-1) == 1
    monkeypatch.setenv("STEPGRAPH_MODE", "fast")
    with pytest.raises(stepgraph.UsageError, match="STEPGRAPH_MODE"):
        stepgraph.Step(abs)


def test_a_step_inside_a_step_is_part_of_it():
    inner = stepgraph.Step(lambda x: x * 2)
    matches_eager(lambda wrap: list(map(wrap(lambda x: inner(x) + 1), map(batch, range(7)))))


def test_a_host_part_may_not_assign_a_gradient():
    model = network()
    clear = stepgraph.eager(model.zero_grad)

    @stepgraph.Step
    def step(x):
        loss = model(x).sum()
        clear()
        loss.backward()

    assert "zero_grad assigns" in str(refusal(step))


def test_a_warning_is_no_output(monkeypatch, capsys):
    monkeypatch.setattr(warnings, "showwarning", lambda text, *_: print(text))
    warnings.simplefilter("always")
    step = stepgraph.Step(lambda x: (warnings.warn("slow", stacklevel=1), x + 1)[1])
    for i in range(5):
        assert torch.equal(step(batch(i)), batch(i) + 1)
    assert step.report().replays == 2 and "slow" in capsys.readouterr().out
