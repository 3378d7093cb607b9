"""Hand captures in PyTorch, with no marks: torch_graphs.py faulty|clean graph."""

import sys

import torch
from torch.nn import functional

faulty = sys.argv[1] == "faulty"
x = torch.randn(64, 64, device="cuda")
kept = []


def captured(body, warm_up=3, **options):
    for _ in range(warm_up):
        body()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = body()
    kept.append(graph)
    return graph, result


def replay(graph):
    for _ in range(3):
        graph.replay()


def rebound_weight():
    layer = torch.nn.Linear(64, 64, bias=False, device="cuda", dtype=torch.bfloat16)
    half = x.bfloat16()
    graph, _ = captured(lambda: layer(half).detach())  # expect: freed-memory
    newer = torch.ones_like(layer.weight)
    layer.weight.data = newer if faulty else layer.weight.data.copy_(newer)
    replay(graph)


def late_schedule():
    weight = torch.ones(64, device="cuda", requires_grad=True)
    rate = 0.1 if faulty else torch.tensor(0.1, device="cuda")
    optimizer = torch.optim.AdamW([weight], rate, capturable=True)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)

    def step():
        optimizer.zero_grad()
        functional.dropout(x * weight).sum().backward()
        optimizer.step()  # expect: frozen-value

    graph, _ = captured(step)
    for _ in range(4):
        graph.replay()
        scheduler.step()


def state_born_in_capture():
    weight = torch.ones(64, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1, momentum=0.9)

    def step():
        optimizer.zero_grad()
        (x * weight).sum().backward()
        optimizer.step()  # expect: stale-input

    replay(captured(step, warm_up=0 if faulty else 1)[0])


def dropped_gradients():
    weight = torch.ones(64, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)

    def step():
        optimizer.zero_grad()
        (x * weight).sum().backward()  # expect: stale-input

    graph, _ = captured(step)
    for _ in range(3):
        optimizer.zero_grad(set_to_none=faulty)
        graph.replay()
        optimizer.step()


def shared_pool():
    first, _ = captured(lambda: (x + 1).cos())  # expect: pool-aliasing
    second, result = captured(x.sin, pool=first.pool())
    kept.append(_)
    for graph in (second, first) if faulty else (first, second):
        graph.replay()
    kept.append(result.cpu())


def unfinished_reader():
    graph, result = captured(lambda: x.exp() * 2)  # expect: pool-aliasing
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    for _ in range(3):
        graph.replay()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            kept.append(result + 1)
        if not faulty:
            main.wait_stream(side)
    torch.cuda.synchronize()


def read_before_replay():
    graph, result = captured(lambda: x.tanh() * 2)  # expect: stale-input
    if not faulty:
        graph.replay()
    kept.append(result.cpu())


def rebound_input():
    inputs = [torch.zeros_like(x)]

    def load(is_in_place):
        if not is_in_place:
            inputs.append(torch.empty_like(x))
        inputs[-1].copy_(torch.randn(64, 64))

    for index in range(7):
        load(is_in_place=not faulty or index < 3)
        if index == 2:
            graph, _ = captured(lambda: inputs[-1].abs())  # expect: stale-input
        if index >= 2:
            graph.replay()


def one_graph_for_each_size():
    def scaled(rows):
        return x[:rows].mean()

    sizes = (8, 16, 32)
    for rows in sizes:
        scaled(rows)
    for graph, _ in [captured(lambda rows=rows: scaled(rows), warm_up=0) for rows in sizes]:
        replay(graph)


def convolutions_and_attention():
    """No hazard, while the tensors of earlier calls come and go."""
    model = torch.nn.Sequential(
        torch.nn.Conv2d(8, 16, 3, padding=1),
        torch.nn.BatchNorm2d(16),
        torch.nn.Flatten(2),
        torch.nn.TransformerEncoderLayer(64, 2, 64, batch_first=True),
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=True)

    def step(images):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            model(images).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    static, *others = (torch.randn(4, 8, 8, 8, device="cuda") for _ in range(4))
    for index in range(len(others)):
        step(others[index])
    graph, _ = captured(lambda: step(static), warm_up=0)
    others.clear()
    kept.extend(torch.ones_like(static) for _ in range(4))
    replay(graph)


for case in (
    rebound_weight,
    late_schedule,
    state_born_in_capture,
    dropped_gradients,
    shared_pool,
    unfinished_reader,
    read_before_replay,
    rebound_input,
    one_graph_for_each_size,
    convolutions_and_attention,
):
    case()
    torch.cuda.synchronize()
