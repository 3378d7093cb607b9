"""What only a GPU can show."""

import resource

import pytest
import torch
from kit import batch, matches_eager, network, refusal, train_on

import stepgraph

pytestmark = pytest.mark.cuda


def training(wrap, **options):
    model = network(torch.nn.Dropout(0.2))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, **options)
    return model, wrap(lambda x: train_on(model, optimizer, x))


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_host_argument_is_free_to_change_on_return(is_pinned):
    def scenario(wrap):
        step = wrap(lambda x: (x / 2).to("cuda").cumsum(0))
        host, results = torch.zeros(64, pin_memory=is_pinned), []
        for i in range(40):
            torch.cuda._sleep(1_000_000)
            results.append(step(host.fill_(i)))
        return results

    matches_eager(scenario)


def test_numbers_and_short_lists_are_put_on_the_device():
    def scenario(wrap):
        @wrap
        def step(x):
            y = x[:, [0, 2]] / torch.tensor(len(x), device="cuda")
            y[0, 0] = 5
            y[y < 0] = 0
            return y + torch.tensor([1.0, 2.0], device="cuda")

        return [step(batch(i)) for i in range(24)]

    matches_eager(scenario)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_inside_the_step(mode):
    def scenario(wrap):
        model = network()
        compiled = torch.compile(model, mode=mode)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = wrap(lambda x: train_on(compiled, optimizer, x))
        return [model, [step(batch(i)) for i in range(24)]]

    assert matches_eager(scenario).audits == 1


def test_a_triton_kernel_that_writes_an_argument():
    import triton
    import triton.language as tl

    @triton.jit
    def scale(data, factor):
        at = data + tl.arange(0, 32)
        tl.store(at, tl.load(at) * factor)

    def scenario(wrap):
        factor, batches = 2.0, [batch(i) for i in range(24)]
        step = wrap(lambda x: scale[(1,)](x, factor) is None)
        for i, x in enumerate(batches):
            factor = 2.0 if i < 8 else 3.0
            step(x)
        return batches

    matches_eager(scenario)


def test_work_on_the_default_stream_is_refused_before_it_escapes():
    total = torch.zeros(6, device="cuda")

    @stepgraph.Step
    def step(x):
        with torch.cuda.stream(torch.cuda.default_stream()):
            total.add_(1)
        return x + total

    assert refusal(step).hazards[0].rule == "legacy-stream"
    assert total.tolist() == [3] * 6


def test_an_event_may_tie_streams_but_not_time_the_step():
    event, side = torch.cuda.Event(enable_timing=True), torch.cuda.Stream()

    def forked(x):
        event.record()
        with torch.cuda.stream(side):
            event.wait()
            x.mul_(2)
        torch.cuda.current_stream().wait_stream(side)
        return x + 1

    matches_eager(lambda wrap: list(map(wrap(forked), map(batch, range(7)))))
    (hazard,) = refusal(stepgraph.Step(lambda x: (x + 1, event.record()))).hazards
    assert "records an event" in hazard.message
    event.synchronize()


def test_the_warm_up_leaves_no_memory_behind():
    def outside_pools():
        segments = torch.cuda.memory_snapshot()
        return sum(s["total_size"] for s in segments if s["segment_pool_id"] == (0, 0))

    training(stepgraph.Step)[1](batch(0))  # cuBLAS's workspace stays.
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, False) for _ in range(4))).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    step = stepgraph.Step(lambda x: train_on(lambda x: model(x)[:, :3], optimizer, x))
    torch.cuda.empty_cache()
    before = outside_pools()
    for _ in range(6):
        step(torch.ones(8, 2048, device="cuda"))
    torch.cuda.empty_cache()
    assert outside_pools() - before <= 2 * 4 * model[0].weight.nbytes + (8 << 20)


def test_cuda_is_sound_after_a_capture_that_it_ended():
    def scenario(wrap):
        model, body = training(lambda function: function)
        step = wrap(lambda x: (body(x), torch.cuda.synchronize())[0])
        losses = [step(batch(i)) for i in range(8)]
        _, other = training(wrap)
        return [model, losses, [other(batch(i)) for i in range(8)]]

    with pytest.warns(UserWarning, match="the capture failed"):
        matches_eager(scenario, replays=0, on_hazard="eager")


def test_a_capture_that_runs_out_of_memory_can_be_retried():
    def scenario(wrap):
        model, body = training(lambda function: function)
        sizes = [1 << 50]

        @wrap
        def step(x):
            loss = body(x)
            if torch.cuda.is_current_stream_capturing():
                torch.empty(sizes[0], dtype=torch.uint8, device="cuda")
            return loss

        for i in range(12):
            try:
                step(batch(i))
            except torch.OutOfMemoryError:
                sizes[0] = 1
                step(batch(i))
        return model

    matches_eager(scenario)


def test_calls_follow_the_current_stream():
    def scenario(wrap):
        model, step = training(wrap)
        for i in range(24):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                torch.cuda._sleep(1_000_000)
                step(batch(i))
            torch.cuda.current_stream().wait_stream(stream)
        return model

    matches_eager(scenario)


def test_a_loader_with_workers_and_pinned_memory_runs_beside_captures():
    def scenario(wrap):
        model, body = training(lambda function: function)
        step = wrap(lambda x: body(x.cuda(non_blocking=True)))
        for x in torch.utils.data.DataLoader(
            torch.randn(800, 6), 8, num_workers=2, pin_memory=True
        ):
            step(x)
        return model

    matches_eager(scenario, tolerance=1e-4, audit_every=4)


def test_a_profiler_may_run_during_or_after_the_warm_up():
    for begins_at in (0, 6):
        _, step = training(stepgraph.Step)
        for i in range(begins_at):
            step(batch(i))
        with torch.profiler.profile() as profiler:
            for i in range(8):
                step(batch(i))
        assert any("cudaGraphLaunch" in event.name for event in profiler.events())


def test_the_memory_of_a_step_can_be_paused():
    step = stepgraph.Step(lambda x: x.sum().expand(1 << 26).cumsum(0)[-1], tag="paused step")
    results = [step(torch.ones(1, device="cuda", dtype=torch.int64)) for _ in range(5)]
    stepgraph.pause("paused step")
    with pytest.raises(stepgraph.UsageError, match="is paused"):
        step(torch.ones(1, device="cuda", dtype=torch.int64))
    stepgraph.resume("paused step")
    assert step(torch.ones(1, device="cuda", dtype=torch.int64)) == results[0] == 1 << 26
    assert step.report().reserved_bytes >= 1 << 29


def test_100000_calls_leave_memory_flat():
    _, step = training(stepgraph.Step, fused=True)
    x, sizes = batch(0), []
    for calls in (5_000, 95_000):
        for _ in range(calls):
            step(x)
        torch.cuda.synchronize()
        sizes.append(
            (torch.cuda.memory_reserved(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        )
    assert sizes[1][0] == sizes[0][0]
    assert sizes[1][1] - sizes[0][1] < 16 << 10  # KiB
