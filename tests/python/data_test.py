"""Arguments, results, gradients and other tensors that cross the step's edge."""

import copy
import gc
import itertools
import pickle
import warnings
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from kit import DEVICE, batch, matches_eager, network, refusal, train_on
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import stepgraph

Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class Box:
    value: torch.Tensor
    power: int


def test_tensors_in_any_nesting():
    def scenario(wrap):
        @wrap
        def step(data, *, box):
            total = data["pair"].first + data["pair"].second[0].x + box.value**box.power
            return {"sum": Pair(total, Box(total * 2, 7)), "none": None}

        results = []
        for i in range(7):
            data = UserDict(pair=Pair(batch(i), [SimpleNamespace(x=batch(i).t().contiguous().t())]))
            pair = step(data, box=Box(batch(i + 50)[:1].expand(8, -1), 2))["sum"]
            results += [pair.first, pair.second.value, pair.second.power]
        return results

    matches_eager(scenario)


class Dotted(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


class Mirrored(dict):
    def __init__(self, **items):
        super().__init__(**items)
        vars(self).update(items)


@pytest.mark.parametrize("base", [dict, OrderedDict, UserDict, list, Dotted, Mirrored])
def test_the_attributes_of_a_container_are_arguments_too(base):
    kind = type("Batch", (base,), {})

    def scenario(wrap):
        @wrap
        def step(data):
            data.scaled = data.x * data._scale
            return data

        results = []
        for i in range(12):
            data = kind(x=batch(i)) if base in (Dotted, Mirrored) else kind()
            data.x, data._scale = getattr(data, "x", batch(i)), 1 + i // 6
            results += [step(data).scaled, data.scaled]
        return results

    matches_eager(scenario, replays=6)


def test_a_container_may_read_the_results_that_it_is_given():
    class Snapshots(dict):
        def __setitem__(self, key, value):
            super().__setitem__(key, value.clone())

    def scenario(wrap):
        step = wrap(lambda x: Snapshots(double=x * 2, half=x / 2))
        return [list(step(batch(i)).values()) for i in range(8)]

    matches_eager(scenario, tolerance=0)


def test_a_tokenizers_batch_keeps_its_variant():
    transformers = pytest.importorskip("transformers")
    step = stepgraph.Step(lambda data: data.x + 1)
    for i in range(5):
        notes = [type("Encoding", (), {"n_sequences": 1})()]
        assert torch.equal(step(transformers.BatchEncoding({"x": batch(i)}, notes)), batch(i) + 1)
    assert step.report().replays == 2


def test_how_a_container_behaves_picks_the_variant():
    @stepgraph.Step
    def step(recent, table):
        recent.append(recent[0] + table["absent"])
        return sum(recent)

    for size, kind in ((1, float), (2, float), (2, lambda: 1.0)):
        for i in range(4):
            expected = batch(i) * size + kind()
            torch.testing.assert_close(step(deque([batch(i)], size), defaultdict(kind)), expected)
    assert step.report().replays == 3


def test_a_step_with_no_backward_pass_says_that_its_results_are_detached():
    model = network()
    step = stepgraph.Step(model)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        training = stepgraph.Step(lambda x: (loss := model(x).sum(), loss.backward())[0])
        for i in range(6):
            assert not step(batch(i)).requires_grad
            training(batch(i))
    about = [it for it in warned if "are detached" in str(it.message)]
    assert [(it.filename, "'Sequential'" in str(it.message)) for it in about] == [(__file__, True)]


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = network()
        self.step = stepgraph.Step(self.evaluate, warm_up=4)

    def evaluate(self, x):
        return self.inner(x).detach()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_of_a_model_gets_a_step_of_its_own(duplicate):
    first = Holder()
    for i in range(6):
        first.step(batch(i))
    second = duplicate(first)
    second.inner[0].weight.data.zero_()
    for i, model in itertools.product(range(6), (first, second)):
        torch.testing.assert_close(model.step(batch(i)), model.evaluate(batch(i)))
    assert second.step.report().replays == 2


def test_compiled_code_may_call_a_step():
    def scenario(wrap):
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = wrap(lambda x: train_on(model, optimizer, x))
        outer = torch.compile(lambda x: step(x * 2) + 1, backend="eager")
        return [[outer(batch(i)) for i in range(7)], model]

    matches_eager(scenario)


def test_a_tensor_that_is_returned_twice_is_copied_once():
    step = stepgraph.Step(lambda x: Mirrored(y=x + 1))
    for i in range(5):
        result = step(batch(i))
        assert result.y is result["y"] and torch.equal(result.y, batch(i) + 1)


def test_arguments_that_the_body_changes_are_written_back():
    def scenario(wrap):
        @wrap
        def step(data):
            data["x"].mul_(2)
            data["y"] = data.pop("z") + data["x"]

        calls = [{"x": batch(i), "z": batch(i + 9)} for i in range(7)]
        held = [data["x"] for data in calls]
        for data in calls:
            step(data)
        assert all(data["x"] is x for data, x in zip(calls, held, strict=True))
        return calls

    matches_eager(scenario)


def test_one_tensor_passed_twice_is_one_tensor():
    def scenario(wrap):
        step = wrap(lambda a, b: a.add_(1) + b)
        return [step(x := batch(i), x if i % 2 else batch(i)) for i in range(10)]

    matches_eager(scenario)


def test_overlapping_arguments_are_refused_if_one_is_written():
    step = stepgraph.Step(lambda a, b: a.add_(1) + b)
    error = refusal(step, lambda i: ((x := batch(i))[:4], x[2:6]))
    assert "shares its memory" in str(error)


def test_plain_arguments_that_compare_as_equal_are_told_apart():
    step, x = stepgraph.Step(lambda x, n: x * n), torch.ones(1, dtype=torch.int32, device=DEVICE)
    for _ in range(5):
        step(x, 1)
    assert step(x, 1.0).dtype is torch.float32


def test_variants_are_bounded_and_the_oldest_goes():
    step = stepgraph.Step(lambda x: x + 1, max_variants=2)
    for rows in [1] * 4 + [2] * 4 + [1, 3, 1]:
        assert torch.equal(step(batch(0, rows)), batch(0, rows) + 1)
    report = step.report()
    assert (report.variants, report.captures, report.replays) == (2, 2, 4)


def test_a_value_carries_a_changing_number():
    weight = stepgraph.Value(device=DEVICE)
    step = stepgraph.Step(lambda x: x * weight)
    for i in range(7):
        weight.set(i / 2)
        assert torch.equal(step(batch(i)), batch(i) * (i / 2))
    assert step.report().replays == 4
    with pytest.raises(ValueError, match="cannot hold 0.5"):
        stepgraph.Value(0, torch.int64, DEVICE).set(0.5)


def test_random_numbers_are_those_of_the_eager_step():
    def scenario(wrap):
        source = torch.Generator(DEVICE).manual_seed(3)
        step = wrap(lambda x: x.bernoulli(0.5) + torch.rand(6, device=DEVICE, generator=source))
        return [[step(batch(i)) for i in range(20)], torch.rand(2, device=DEVICE)]

    assert matches_eager(scenario).audits == 1


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_activation_checkpoints(is_reentrant):
    def scenario(wrap):
        # The CPU's generator is put back by no operator, which a tape could not repeat.
        model = network(nn.Dropout(0.0 if DEVICE == "cpu" else 0.3))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def forward(x):
            return checkpoint(model[1:], model[0](x), use_reentrant=is_reentrant)

        step = wrap(lambda x: train_on(forward, optimizer, x))
        return [model, [step(batch(i)) for i in range(7)]]

    matches_eager(scenario)


def test_a_function_that_the_step_stands_in_for_is_no_change():
    module = torch.cuda if DEVICE == "cuda" else torch

    def scenario(wrap):
        step = wrap(lambda x: x * len(module.get_rng_state()))
        return [step(batch(i)) for i in range(7)]

    assert matches_eager(scenario).variants == 1


def test_the_gradients_of_the_warm_up_go_without_a_collection():
    model = network()
    step, storages = stepgraph.Step(lambda x: (model.zero_grad(), model(x).sum().backward())), []
    gc.disable()
    try:
        for i in range(4):
            step(batch(i))
            storages.append(StorageWeakRef(model[0].weight.grad.untyped_storage()))
        assert [storage.expired() for storage in storages] == [True, True, True, False]
    finally:
        gc.enable()


@pytest.mark.parametrize("to_none", [True, False])
def test_gradients_accumulate_over_calls_of_two_shapes(to_none):
    def scenario(wrap):
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = wrap(lambda x: model(x).square().mean().backward())
        for i in range(30):
            step(batch(i, 4 + i % 2))
            if i % 3 == 2:
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                optimizer.zero_grad(to_none)
        return model

    matches_eager(scenario, replays=12)


USES = {
    "kept": lambda p: p.grad,
    "a view is kept": lambda p: p.grad.detach()[0],
    "given other memory": lambda p: setattr(p.grad, "data", p.grad.data * 2),
    "replaced": lambda p: setattr(p, "grad", p.grad * 2),
}


@pytest.mark.parametrize("use", USES)
def test_gradients_that_are_used_outside(use):
    def scenario(wrap):
        model, kept = network(), []
        step = wrap(lambda x: model(x).square().mean().backward())
        for i in range(24):
            if i % 2 == 0:
                model.zero_grad()
            step(batch(i))
            kept += [USES[use](model[0].weight) if i > 11 else None, model[0].weight.grad.clone()]
        return kept

    matches_eager(scenario, replays=10)


def test_gradients_that_are_views_of_one_buffer():
    def scenario(wrap):
        model = network()
        sizes = [parameter.numel() for parameter in model.parameters()]
        flat = torch.zeros(sum(sizes), device=DEVICE)
        for parameter, part in zip(model.parameters(), flat.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)

        @wrap
        def step(x):
            flat.mul_(0.5)
            model(x).square().mean().backward()
            return flat.norm()

        return [step(batch(i)) for i in range(7)]

    matches_eager(scenario)


def test_two_steps_share_gradients_and_a_third_leaves_them_alone():
    def scenario(wrap):
        model, seen = network(), []
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        passes = wrap(lambda x: (optimizer.zero_grad(), model(x).square().mean().backward()))
        evaluate = wrap(torch.inference_mode()(lambda x: model(x)))
        update = wrap(lambda: optimizer.step())
        for i in range(10):
            passes(batch(i))
            seen.append(evaluate(batch(99)).clone())
            update()
        return [model, seen]

    matches_eager(scenario, replays=5)


def test_an_attribute_that_is_bound_to_a_new_tensor():
    def scenario(wrap):
        state, seen = SimpleNamespace(mean=batch(99), last=None), []

        @wrap
        def step(x):
            state.mean = 0.9 * state.mean + 0.1 * x
            state.last = x

        for i in range(12):
            if i == 8:
                state.mean = batch(98)
            step(batch(i))
            seen += [state.mean, state.last]
        return seen

    matches_eager(scenario, replays=8)


def test_a_replay_advances_the_versions_of_what_it_writes():
    weight = torch.ones(6, device=DEVICE)
    step = stepgraph.Step(lambda x: weight.add_(x[0]).sum())
    for i in range(5):
        step(batch(i))
    loss = (batch(0).requires_grad_() * weight).sum()
    step(batch(5))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_host_part_runs_once_in_every_call_and_in_its_place():
    def scenario(wrap):
        log, scale = [], stepgraph.Value(device=DEVICE)

        @stepgraph.eager
        def look(tensor, label):
            log.append((tensor, label))
            scale.set(tensor.sum().item())
            tensor.mul_(2)

        @wrap
        def step(x):
            y = x + 1
            look(y, 7)
            return y * scale

        return [[step(batch(i)) for i in range(20)], log]

    report = matches_eager(scenario)
    assert (report.segments, report.audits) == (2, 1)


@pytest.mark.parametrize("clears", [True, False])
def test_a_gradient_or_an_old_value_as_the_result(clears):
    def scenario(wrap):
        model, state = network(), SimpleNamespace(total=batch(99))

        @wrap
        def step(x):
            if clears:
                model.zero_grad()
            model(x).square().mean().backward()
            old, state.total = state.total, state.total + x
            return model[0].weight.grad, model[0].bias.grad[:2], old

        return [[part.clone() for part in step(batch(i))] for i in range(20)]

    assert matches_eager(scenario, replays=15).captures == 1


@pytest.mark.parametrize("clears", [True, False])
def test_a_host_part_finds_what_the_body_has_assigned(clears):
    def scenario(wrap):
        model, state, seen = network(), SimpleNamespace(stage=0), []

        @stepgraph.eager
        def look():
            gradient = model[0].weight.grad.mul_(0.5)
            seen.extend([state.stage, gradient if clears else gradient.clone()])

        @wrap
        def step(x):
            if clears:
                model.zero_grad()
            model(x).square().mean().backward()
            state.stage = 1
            look()
            state.stage = 0
            return model[0].weight.grad.sum()

        return [[step(batch(i)) for i in range(8)], seen]

    assert matches_eager(scenario).captures == 1


def test_an_argument_keeps_its_class_and_attributes():
    class Image(torch.Tensor):
        pass

    step = stepgraph.Step(lambda x: (x * x.scale * isinstance(x, Image)).as_subclass(torch.Tensor))
    for i in range(10):
        image = batch(i).as_subclass(Image)
        image.scale = 1 + i // 5
        assert torch.equal(step(image), batch(i) * image.scale)
    assert step.report().replays == 4


def test_running_statistics_that_are_arguments_are_written_back():
    def scenario(wrap):
        statistics = [torch.ones(6, device=DEVICE) for _ in range(2)]
        step = wrap(lambda x, both: nn.functional.batch_norm(x, *both, training=True))
        return [[step(batch(i), statistics) for i in range(7)], statistics]

    matches_eager(scenario)


def test_repeating_by_a_number_in_inference_mode():
    def scenario(wrap):
        step = wrap(lambda x: x.repeat_interleave(2, dim=1))
        with torch.inference_mode():
            return [step(batch(i)) for i in range(6)]

    matches_eager(scenario)
