"""Edges from data, on a GPU."""

import dataclasses
from unittest import mock

import pytest
import torch
from kit import batch, comparable, matches_eager, network, train_on
from torch import nn

import stepgraph
from stepgraph._runtime.order import declarations

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:.*keeps its order")]


def same_bits_in_both_orders(scenario):
    """Returns the report of the reordered Step. Every race has turns in both orders."""
    outcomes, steps = [], []

    def wrap(function):
        steps.append(stepgraph.Step(function, reorder=bool(steps)))
        return steps[-1]

    for _ in range(2):
        torch.manual_seed(0)
        outcomes.append(comparable(scenario(wrap)))
    torch.testing.assert_close(outcomes[1], outcomes[0], rtol=0, atol=0)
    assert steps[0].report().order == ["as captured, since reorder=False"]
    assert all("µs reordered" in order for order in steps[1].report().order), steps[1].report()
    return steps[1].report()


def calls(step, arguments=lambda i: (batch(i),), count=60):
    return [step(*arguments(i)).cpu() for i in range(count)]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.LSTM(6, 16, 2, batch_first=True)

    def forward(self, x):
        return self.layers(x.view(-1, 16, 6))[0].flatten(0, 1)[:, :3]


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen, self.layer = nn.Linear(6, 64), nn.TransformerEncoderLayer(64, 2, 128)

    def forward(self, x):
        with torch.autocast("cuda", torch.bfloat16):
            return self.layer(self.widen(x).view(32, -1, 64)).flatten(0, 1)[:, :3].float()


def convolutional():
    layers = [nn.Conv2d(6, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(True)]
    return nn.Sequential(nn.Unflatten(1, (6, 1, 1)), *layers, nn.Flatten(), nn.Linear(32, 3))


@pytest.mark.parametrize(
    "make", [lambda: network(nn.Dropout(0.2)), Recurrent, Attentive, convolutional]
)
def test_training_gives_the_same_bits_in_both_orders(make):
    def scenario(wrap):
        model = make().cuda()
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        step = wrap(lambda x: train_on(model, optimizer, x))
        return [model, optimizer, calls(step, lambda i: (batch(i, 2048),))]

    same_bits_in_both_orders(scenario)


def test_independent_work_runs_side_by_side_with_its_temporaries_and_workspaces():
    def scenario(wrap):
        tall = torch.randn(8, 1 << 16, 32, device="cuda")

        @wrap
        def step(x):
            parts = [(t * x[0, 0]).sin() for t in tall.unbind()]
            return torch.stack([(p.T @ p).sum() + p.sum() + p[:, 0].sort()[0][9] for p in parts])

        return calls(step)

    same_bits_in_both_orders(scenario)


def test_memsets_and_copies_of_any_size_and_alignment_become_kernels():
    def scenario(wrap):
        room = torch.randint(255, (9, 20_000), dtype=torch.uint8, device="cuda")
        spans = [(0, 1), (1, 16), (4, 8200), (16, 16_384), (3, 8193), (8, 12)]

        @wrap
        def step(x):
            room.add_(x[0, 0].gt(0) + 1)
            for row, (start, size) in zip(room, spans, strict=False):
                row[start : start + size].zero_()
                row[-size:].copy_(room[8, start : start + size])
            return room

        return calls(step)

    same_bits_in_both_orders(scenario)


def test_short_kernels_are_reordered_and_the_report_says_so():
    def scenario(wrap):
        rows = torch.zeros(8, 6, device="cuda")

        @wrap
        def step(x):
            for row in rows.unbind():
                for _ in range(20):
                    row.mul_(0.5).add_(x[0])
            return rows.sum()

        return [rows, calls(step)]

    report = same_bits_in_both_orders(scenario)
    assert report.order[0].startswith("reordered;") and report.barriers == []
    assert report.longest_chain <= 43 and report.nodes > 320


def test_unknown_work_keeps_its_place_and_runs_once_in_each_call():
    import triton
    import triton.language as tl

    @triton.jit
    def bump(table):
        total = tl.load(table).to(tl.pointer_type(tl.float32))
        tl.store(total, tl.load(total) + 1)

    hidden = torch.zeros(1, device="cuda")

    @torch.library.custom_op("order_test::count", mutates_args=())
    def count(x: torch.Tensor) -> torch.Tensor:
        hidden.add_(1)
        return x.clone()

    def scenario(wrap):
        table = torch.tensor([hidden.zero_().data_ptr()], device="cuda")

        @wrap
        def step(x):
            parts = [x + 1, hidden * 2, x + 2]
            bump[(1,)](table)
            parts += [x + 3, hidden * 3, count(x), hidden * 4, x + 4]
            return torch.cat([part.flatten() for part in parts])

        results = calls(step)
        assert hidden.item() == 120
        return results

    barriers = same_bits_in_both_orders(scenario).barriers
    assert barriers[0] == "bump" and len(barriers) == 3


def test_a_schema_that_hides_a_write_keeps_the_chain_and_loses_nothing():
    truthful = declarations.traits_of

    def lying(operator):
        traits = truthful(operator)
        return traits and dataclasses.replace(traits, written=traits.written - {"running_mean"})

    def scenario(wrap):
        norm = nn.BatchNorm1d(6).cuda()
        step = wrap(lambda x: (norm(x + 1).sum() + (norm.running_mean * 2).sum()).detach())
        with torch.no_grad():
            return [norm, calls(step, count=30)]

    with (
        mock.patch.object(declarations, "traits_of", lying),
        pytest.warns(UserWarning, match="keeps its order of capture: the result of .*order_test"),
    ):
        report = matches_eager(scenario)
    assert report.longest_chain == report.nodes


def test_atomic_additions_raise_no_alarm():
    def scenario(wrap):
        index = torch.randint(50, (1 << 18,), device="cuda")

        @wrap
        def step(x):
            values = torch.linspace(0, 1, len(index), device="cuda") * x[0, 0]
            sums = [torch.zeros(50, device="cuda").index_add_(0, index, values) for _ in range(3)]
            return torch.stack([*sums, (sums[0] - sums[1]).clamp(-1e-5, 1e-5)])

        return calls(step)

    assert "µs reordered" in matches_eager(scenario, tolerance=1e-3).order[0]


def test_the_programs_own_streams_and_host_parts_keep_their_order():
    def scenario(wrap):
        side, halves, seen = torch.cuda.Stream(), torch.zeros(2, 8, 6, device="cuda"), []
        note = stepgraph.eager(lambda total: seen.append(total.item()))

        @wrap
        def step(x):
            doubled = x * 2
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                halves[0].add_(doubled.sin() + doubled.cos())
            halves[1].add_(doubled.tanh() + doubled.abs())
            torch.cuda.current_stream().wait_stream(side)
            note(halves.sum())
            return (halves + 1).sin() + halves.cos() * halves.tanh()

        return [calls(step), seen]

    assert same_bits_in_both_orders(scenario).segments == 2


def test_inductors_kernels_are_declared():
    def scenario(wrap):
        model = network(nn.LayerNorm(12))
        compiled, optimizer = torch.compile(model), torch.optim.SGD(model.parameters(), 0.1)
        return [model, calls(wrap(lambda x: train_on(compiled, optimizer, x)))]

    assert same_bits_in_both_orders(scenario).barriers == []


def test_an_argument_that_compiled_code_changes_is_written_back():
    @torch.compile
    def halve(x, y):
        return x.mul_(0.5).add_(y).sum()

    def scenario(wrap):
        step, pairs = wrap(halve), [[batch(i), batch(i + 1)] for i in range(10)]
        return [pairs, [step(*pair) for pair in pairs]]

    matches_eager(scenario)


@pytest.mark.parametrize(("entries", "order"), [(100_000, "µs reordered"), (2, "history")])
def test_the_programs_memory_history_is_left_on(entries, order):
    step = stepgraph.Step(lambda x: (x + 1).sin() + x.cos() * x.tanh())
    torch.cuda.memory._record_memory_history(max_entries=entries)
    try:
        calls(step)
        assert torch._C._cuda_isHistoryEnabled() and order in step.report().order[0]
    finally:
        torch.cuda.memory._record_memory_history(None)
    calls(stepgraph.Step(lambda x: x + 1), count=6)
    assert not torch._C._cuda_isHistoryEnabled()


def test_arguments_and_results_of_any_layout_are_copied_together():
    def arguments(i):
        x = batch(i, 5000)
        odd = x.flatten()[1:], x.T, x[:, ::2], x[:0], (x > 0)[1:, :], x[0].expand(3, 6), x[0, 0]
        turned = torch.view_as_complex(x.view(-1, 2)).conj()
        return [*odd, turned, x.half().flatten()[3:], *(x[j] + j for j in range(40))]

    def scenario(wrap):
        step = wrap(lambda tensors: [*tensors, *(tensor * 2 for tensor in tensors)])
        return [[t.resolve_conj() for t in step(arguments(i))] for i in range(10)]

    matches_eager(scenario, tolerance=0)
