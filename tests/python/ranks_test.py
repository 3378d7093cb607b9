"""Steps with collectives. Each of two processes runs all of this; python_test.py starts them."""

import contextlib
import datetime
import os

import pytest
import torch
import torch.distributed as dist
from kit import DEVICE, batch, matches_eager, network, refusal, source_of, train_on
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.flop_counter import FlopCounterMode

import stepgraph

RANK = int(os.environ.get("RANK", "0"))
CALLS = 250 if DEVICE == "cuda" else 14

pytestmark = pytest.mark.skipif("RANK" not in os.environ, reason="needs two ranks")


@pytest.fixture(autouse=True, scope="module")
def world():
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(
        backend, os.environ["STEPGRAPH_TEST_STORE"], datetime.timedelta(seconds=60), 2, RANK
    )
    yield
    dist.destroy_process_group()


def data(index, rows=8):
    return batch(2 * index + RANK, rows)


def sharded(**options):
    model, mesh = network(nn.Linear(12, 12)), init_device_mesh(DEVICE, (2,))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, **options)
    return model


def replicated(**options):
    return DistributedDataParallel(network(nn.BatchNorm1d(12, affine=False)), **options)


def compressed():
    model = replicated()
    model.register_comm_hook(None, fp16_compress_hook)
    return model


def own_part(tensor):
    return (tensor.to_local() if hasattr(tensor, "to_local") else tensor).detach().clone()


def state_of(model):
    return [own_part(tensor) for tensor in model.state_dict().values()]


MODELS = {
    "ddp": replicated,
    "ddp with views": lambda: replicated(gradient_as_bucket_view=True, bucket_cap_mb=1e-4),
    "ddp that looks for unused": lambda: replicated(find_unused_parameters=True),
    "ddp with a static graph": lambda: replicated(static_graph=True),
    "ddp with a hook": compressed,
    "ddp compiled": lambda: torch.compile(replicated(), backend="eager"),
    "fsdp": sharded,
    "fsdp in bf16": lambda: sharded(mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32)),
}
PLAIN = pytest.mark.parametrize("make", [replicated, sharded])


# These read a tensor on the host, which the tape cannot tell from its device.
ON_GPU = ("ddp that looks for unused", "ddp with a static graph")


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.cuda] * (k in ON_GPU)) for k in MODELS]
)
def test_training_matches_eager(kind):
    def scenario(wrap):
        model = MODELS[kind]()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = (model(x) - x[:, :3]).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
            dist.all_reduce(total := loss.detach().clone())
            return total

        return [[step(data(i)) for i in range(CALLS)], state_of(model)]

    is_rounded = kind.endswith(("hook", "bf16"))
    report = matches_eager(scenario, CALLS - 6, 2e-3 if is_rounded else 1e-4, audit_every=8)
    assert report.captures == 1 and report.audits > 0


def test_a_compiled_ddp_keeps_no_gradient_node_of_its_first_stream():
    def node():
        return torch.autograd.graph.get_gradient_edge(next(model.parameters())).node

    model = torch.compile(replicated(), backend="eager")
    node().metadata["is_old"] = True
    stepgraph.Step(lambda x: model(x).sum().backward())(data(0))
    assert not node().metadata


@PLAIN
def test_gradients_accumulate_and_are_kept_outside(make):
    def scenario(wrap):
        model, kept = make(), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        step = wrap(lambda x: model(x).square().mean().backward())
        for i in range(20):
            is_local = i % 2 == 0 and make is replicated
            with model.no_sync() if is_local else contextlib.nullcontext():
                step(data(i))
            if i % 2 == 1:
                optimizer.step()
                kept.append(next(model.parameters()).grad)
                optimizer.zero_grad()
        return [list(map(own_part, kept)), state_of(model)]

    matches_eager(scenario, replays=6)


@PLAIN
def test_one_rank_changes_and_evaluations_come_between(make):
    def scenario(wrap):
        model, settings, losses = make(), {"scale": 1.0}, []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        step = wrap(lambda x: train_on(model, optimizer, x * settings["scale"]))
        for i in range(36):
            settings["scale"] = 0.5 if RANK == 1 and 8 <= i < 14 else 1.0
            losses.append(step(data(i, 4 if RANK == 0 and i == 16 else 8)))
            if i > 18 and i % 3 == 0:
                with torch.no_grad():
                    losses.append(model(data(i)).sum())
        return [losses, state_of(model)]

    reports = [None, None]
    report = matches_eager(scenario, replays=15)
    dist.all_gather_object(reports, (report.replays, report.captures, report.eager_runs))
    assert reports[0] == reports[1] and report.captures >= 2


def test_one_rank_may_count_operations():
    def scenario(wrap):
        model, losses, counts = replicated(), [], []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        step = wrap(lambda x: train_on(model, optimizer, x))
        for i in range(24):
            counter, is_counted = FlopCounterMode(display=False), RANK == 0 and 10 <= i < 16
            with counter if is_counted else contextlib.nullcontext():
                losses.append(step(data(i)))
            counts.append(counter.get_total_flops())
        assert any(counts) == (RANK == 0)
        return [losses, counts, state_of(model)]

    assert matches_eager(scenario, replays=12).captures == 1


def test_one_rank_audits_and_resets():
    total = torch.zeros(8, 6, device=DEVICE)

    @stepgraph.Step
    def step(x):
        dist.all_reduce(x)
        total.add_(x)

    for i in range(16):
        if RANK == 1 and i in (6, 8):
            step.audit() if i == 6 else step.reset()
        step(x := data(i))
        torch.testing.assert_close(x, batch(2 * i) + batch(2 * i + 1))
    step.verify(data(16))
    torch.testing.assert_close(total, sum(map(batch, range(34))))
    assert (step.report().audits, step.report().captures) == (1, 2)


class Waits(torch.autograd.Function):
    """On one rank, late in the backward pass, and where only the capture can show it."""

    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        if RANK == 1 and torch.cuda.is_current_stream_capturing():
            gradient.sum().item()
        return gradient


@PLAIN
def test_after_a_refusal_in_one_capture_all_go_on_eagerly(make):
    def scenario(wrap):
        model = make()
        first = next(m for m in model.modules() if isinstance(m, nn.Tanh))
        first.register_forward_hook(lambda _, __, y: Waits.apply(y))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        step = wrap(lambda x: train_on(model, optimizer, x))
        return [[step(data(i)) for i in range(10)], state_of(model)]

    with pytest.warns(UserWarning, match="on rank 1, " if RANK == 0 else "gradient.sum"):
        assert matches_eager(scenario, replays=0, on_hazard="eager").eager_because


def test_a_hazard_on_one_rank_is_named_on_all():
    @stepgraph.Step
    def step(x):
        dist.all_reduce(x)
        if RANK == 0:
            x.sum().item()

    (hazard,) = refusal(step).hazards
    assert source_of(hazard) == "x.sum().item()"
    assert hazard.message.startswith("on rank 0, ") == (RANK == 1)


def test_an_error_in_one_capture_reaches_all_and_can_be_retried():
    failures = [torch.OutOfMemoryError("no room")] if RANK == 1 else []

    @stepgraph.Step
    def step(x):
        if torch.cuda.is_current_stream_capturing() and failures:
            raise failures[0]
        dist.all_reduce(x)

    kind = torch.OutOfMemoryError if RANK == 1 else stepgraph.RankError
    assert "no room" in str(refusal(step, kind=kind))
    failures.clear()
    for i in range(6):
        step(x := data(i))
        torch.testing.assert_close(x, batch(2 * i) + batch(2 * i + 1))
    assert step.report().replays > 0


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda _: dist.barrier(), "makes the host wait"),
        (lambda x: [dist.send(x, 1) if RANK == 0 else dist.recv(x, 0)][1:], "only two"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(body, cause):
    assert cause in str(refusal(stepgraph.Step(body, name="step")))


def test_no_sync_is_refused_while_ddp_looks_for_unused_parameters():
    model = replicated(find_unused_parameters=True)
    with model.no_sync():
        step = stepgraph.Step(lambda x: model(x).sum().backward())
        assert "find_unused_parameters" in str(refusal(step))


def test_ranks_in_different_steps_are_told():
    steps = [stepgraph.Step(lambda x: dist.all_reduce(x), name=name) for name in "ab"]
    for step in steps:
        step(data(0))
    with pytest.raises(stepgraph.RankError, match=r"out of step.*'[ab]'.*'[ab]'"):
        steps[RANK](data(1))


def test_graphs_go_before_their_group_and_a_lost_rank_is_an_error():
    group = dist.new_group()
    step = stepgraph.Step(lambda x: dist.all_reduce(x, group=group))
    for i in range(6):
        step(data(i))
    assert step.report().replays > 0
    if RANK == 0:
        with pytest.raises(stepgraph.RankError, match="has ended or does not answer"):
            step(data(6))
    dist.destroy_process_group(group)
    assert step.report().variants == 0
