"""The host's part of reordering: what operators use, what a check saves, and its verdict."""

import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._inductor.runtime.hints import HeuristicType
from torch.utils._python_dispatch import TorchDispatchMode

from stepgraph._runtime.optimizers.pieces import Item, launches
from stepgraph._runtime.order.allocations import Allocations, Block, from_snapshot
from stepgraph._runtime.order.check import Check
from stepgraph._runtime.order.operation import Operation
from stepgraph._runtime.order.regions import regions_of
from stepgraph._runtime.order.reuse import Delay
from stepgraph._runtime.order.uses import (
    Access,
    Use,
    compiled_uses,
    is_dense,
    operator_uses,
    traits_of,
    view_use,
)
from stepgraph._runtime.work.schemas import schema_of

aten = torch.ops.aten
READ, DECLARED_READ, WRITE = Access


class Auditor(TorchDispatchMode):
    """Fails if an operator changes a byte of its arguments' storages that it does not declare."""

    changes = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        arguments = schema_of(operator).arguments(args, kwargs or {})
        named = [item for item in arguments if isinstance(item[1], torch.Tensor)]
        memory = [torch.empty(0, dtype=torch.uint8).set_(t.untyped_storage()) for _, t in named]
        before = [bytes_.clone() for bytes_ in memory]
        result = operator(*args, **(kwargs or {}))
        traits = traits_of(operator)
        writes = [u for u in operator_uses(traits, named) if u.access is WRITE] if traits else []
        for old, new in zip(before, memory, strict=True):
            for at in ((old != new).nonzero().flatten() + new.data_ptr()).tolist():
                assert any(use.begin <= at < use.end for use in writes), operator
                self.changes += 1
        return result


def test_every_byte_that_training_changes_is_declared():
    layers = [nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.RReLU(), nn.ReLU(True), nn.Dropout()]
    model = nn.Sequential(*layers, nn.InstanceNorm1d(4, track_running_stats=True), nn.GRU(3, 2))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with Auditor() as auditor:
        for _ in range(2):
            model(torch.randn(5, 2, 3))[0].square().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=True)
            optimizer.step()
        torch.zeros(4, 6)[1:, ::2].add_(1).index_fill_(0, torch.tensor([1]), 5)
    assert auditor.changes > 1000


def test_a_view_declares_its_own_span_and_a_storage_operator_all():
    whole = torch.zeros(4, 8)
    base = whole.data_ptr()
    assert view_use(whole[1:3, 2:4], READ)[:2] == (base + 40, base + 80)
    assert view_use(whole[1].expand(3, 8), READ)[:2] == (base + 32, base + 64)
    assert len(range(*view_use(whole[:0], READ)[:2])) == 0
    (use,) = operator_uses(traits_of(aten.as_strided_copy.default), [("self", whole[1])])
    assert use[:2] == (base, base + 128)


def test_an_operator_that_is_not_pytorchs_own_is_unknown():
    @torch.library.custom_op("declarations_test::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    assert traits_of(torch.ops.declarations_test.double.default) is None
    assert {"reserve", "dropout_state"} <= traits_of(aten._cudnn_rnn_backward.default).written


def test_a_subclass_with_a_dispatch_of_its_own_is_unknown():
    class Scaled(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            raise NotImplementedError

    plain = torch.zeros(2)
    assert is_dense(plain) and is_dense(nn.Parameter(plain))
    assert not is_dense(torch.Tensor._make_subclass(Scaled, plain))


@pytest.mark.parametrize(("kind", "of_input"), [("POINTWISE", READ), ("TEMPLATE", WRITE)])
def test_a_compiled_kernel_writes_its_outputs_and_a_template_all(kind, of_input):
    kernel = SimpleNamespace(heuristic_type=HeuristicType[kind], mutated_arg_names=["in_ptr1"])
    named = [(name, torch.zeros(2)) for name in ("in_ptr0", "in_ptr1", "out_ptr0")]
    assert [use.access for use in compiled_uses(kernel, named)] == [of_input, WRITE, WRITE]


def test_temporaries_and_workspaces_are_writes_and_other_addresses_a_barrier():
    made = {3: Block(500, 600, 1), 4: Block(500, 550, 1), 8: Block(700, 710, 1)}
    made |= {5: Block(100, 110, 1), 6: Block(200, 210, 1), 7: Block(300, 310, 2)}
    kept = [Block(1000, 2000, 1), Block(3000, 3008, 2), Block(4000, 4100, 2)]
    known = Allocations(made, kept, [Block(900, 2000, 1), Block(3000, 5000, 2)])
    given, result = Use(10, 20, READ), Use(100, 110, WRITE, torch.float32)
    operation = Operation("mm", None, 1, [given], [Use(0, 50, READ)], [result], range(5, 8))
    plain = [Use(100, 110, WRITE), Use(200, 210, WRITE), given, result]
    assert operation.all_uses([0, 49, 50, 205], known) == plain
    assert set(operation.all_uses([1500], known)) == {*plain, Use(1000, 2000, WRITE)}
    assert set(operation.all_uses([510], known)) == {*plain, Use(500, 550, WRITE)}
    assert set(operation.all_uses([950], known)) == {*plain, Use(950, 950, WRITE)}
    for address in (60, 300, 700, 2000, 3000, 4000, 4500):
        assert operation.all_uses([address], known) is None
    operation.draws = True
    assert operation.all_uses([3000], known) == plain
    assert operation.all_uses([4000], known) is None
    operation.allocated = range(6, 8)
    assert operation.all_uses([], known) is None


def test_a_history_that_lacks_an_allocation_is_not_used():
    entries = [{"action": a, "addr": 8, "size": 4, "stream": 0} for a in ("alloc", "free", "alloc")]
    entries[2]["addr"] = 16
    snapshot = {"device_traces": [entries], "segments": []}
    assert from_snapshot(snapshot, 0, range(9, 10)).made(range(9, 10), 0) == [Block(16, 20, 0)]
    assert from_snapshot(snapshot, 0, range(9, 12)) is None


def test_regions_cover_what_may_be_written_with_its_last_type():
    source = random.Random(0)
    for _ in range(200):
        run, expected = [], {}
        for number in range(8):
            begin, kind = source.randrange(40), source.choice([None, torch.half, torch.int8])
            use = Use(begin, begin + source.randrange(12), source.choice(list(Access)), kind)
            run.append((number, [use]))
            for at in range(use.begin, use.end) if use.access is not READ else ():
                expected[at] = kind if use.access is WRITE else expected.get(at)
        found = [(at, r.dtype) for r in regions_of(run) for at in range(r.begin, r.end)]
        assert found == sorted(expected.items())


def verdict(contrary, in_order):
    check, launches = Check(), 0
    while not (check.has_passed() or check.has_failed()):
        check.add(contrary() if check.is_contrary_next() else in_order())
        launches += 1
    return check.suspects(), launches


def test_a_check_tells_a_false_declaration_from_noise():
    source = random.Random(0)

    def noise():
        flips = [sum(source.random() < 0.1 for _ in range(size)) for size in range(30)]
        return [(count / 256, count) for count in flips]

    assert verdict(lambda: [(0, 0), (1e-5, 100)], None) == ([], 1)
    assert verdict(lambda: [(0, 0), (0.01, 1)], lambda: [(0, 0)] * 2) == ([1], 16)
    assert verdict(lambda: [*noise(), (40, 100)], lambda: [*noise(), (0.1, 30)])[0] == [30]
    assert all(verdict(noise, noise)[0] == [] for _ in range(200))


def test_freed_memory_is_held_within_the_budget_and_the_oldest_goes_first():
    delay, alive = Delay(8000), []
    for _ in range(100):
        tensor = torch.empty(1000, dtype=torch.uint8)
        alive.append(torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage()))
        delay.note([], [tensor.untyped_storage()])
    del tensor
    held = [not reference.expired() for reference in alive]
    assert all(held[-8:]) and not any(held[:-10])
    delay.release()
    assert all(reference.expired() for reference in alive)


@pytest.mark.parametrize("sizes", [[(300, 300), (7,), (1, 5000)], [(3000, 3000), (2,)]])
def test_the_pieces_of_an_update_cover_each_element_once(sizes):
    step = torch.zeros(())
    items = [Item(*torch.zeros(2, *s), {"exp_avg": torch.zeros(s), "step": step}) for s in sizes]
    pieces = [piece for launch in launches(items) for piece in launch]
    for parameter, gradient, state in pieces:
        assert state["step"] is step
        torch._foreach_add_([parameter, gradient, state["exp_avg"]], 1)
    assert all((t == 1).all() for p, g, state in items for t in (p, g, state["exp_avg"]))
    assert len(pieces) == (25 if len(sizes) == 3 else 2)
