"""A device for the CPU whose graphs are lists of PyTorch operators.

It has the traits that make a graph go wrong: a capture has no effect, and a replay runs no Python,
keeps every number, and uses the same tensors. It says nothing about CUDA, whose streams, pools and
kernels are tested only on a GPU.
"""

import ctypes
import weakref
from contextlib import contextmanager, nullcontext
from unittest import mock

import tape_collectives
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

is_open = ctypes.c_bool()  # Out of the guards' sight, as the real state is.


class Block:
    def __init__(self, storage):
        self.storage, self.address, self.size = storage, storage.data_ptr(), storage.nbytes()


class Fixed:
    """A tensor's memory by its address, which a graph keeps but does not own."""

    def __init__(self, tensor, blocks):
        storage = tensor.untyped_storage()
        self.view = tensor.shape, tensor.stride(), tensor.dtype
        self.offset = tensor.storage_offset()
        self.block = blocks.setdefault((storage._cdata, storage.data_ptr()), Block(storage))

    def tensor(self):
        shape, strides, dtype = self.view
        address, size, cpu = self.block.address, self.block.size, torch.device("cpu")
        storage = torch._C._construct_storage_from_data_pointer(address, cpu, size)
        return torch.empty(0, dtype=dtype).set_(storage, self.offset, shape, strides)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class Tape(TorchDispatchMode):
    nodes = 0

    def __init__(self):
        super().__init__()
        self.segments = [[]]
        self.blocks = {}
        self.born = set()
        self.saved = {}

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return operator(*args, **kwargs)
        for tensor in tensors_in((args, kwargs)):
            storage = tensor.untyped_storage()
            if storage._cdata not in self.born and storage._cdata not in self.saved:
                self.saved[storage._cdata] = storage, storage.clone()
        before = tree_map_only(torch.Tensor, self.fix, (args, kwargs))
        result = tape_collectives.alone(operator, args, kwargs)
        if operator is torch.ops.aten.lift_fresh.default:
            source = self.fix(result.clone())
            self.segments[-1].append((torch.clone, ((source,), {}), [self.fix(result)]))
        elif hasattr(result, "__tensor_flatten__"):
            pass  # It only wraps its argument.
        elif operator.namespace != "profiler" and not operator.is_view:
            self.born.update(tensor.untyped_storage()._cdata for tensor in tensors_in(result))
            self.segments[-1].append((operator, before, list(map(self.fix, tensors_in(result)))))
            self.nodes += 1
        return result

    def fix(self, tensor):
        return Fixed(tensor, self.blocks)

    def resize(self, storage, size):
        """What is freed during a capture stays the graph's."""
        if storage.device.type != "cpu":
            return torch._C.StorageBase.resize_(storage, size)
        self.born.add(storage._cdata)
        self.saved.pop(storage._cdata, None)
        if block := self.blocks.pop((storage._cdata, storage.data_ptr()), None):
            with torch._C._DisableTorchDispatch():
                block.__init__(storage.clone())
        return torch._C.StorageBase.resize_(storage, size)

    def undo(self):
        for storage, contents in self.saved.values():
            storage.copy_(contents)
        self.saved.clear()

    def split(self):
        self.segments.append([])

    def layout(self):
        return self.nodes, [], []

    def take_warnings(self):
        return []

    def findings(self):
        return []

    def reaches(self, tensor):
        return False

    may_write = reaches

    def compare(self, later):
        return [], True

    def instantiate(self):
        pass

    def launch(self, segment):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, arguments, results in self.segments[segment]:
                args, kwargs = tree_map_only(Fixed, Fixed.tensor, arguments)
                with torch._C._AutoDispatchBelowAutograd(), torch.enable_grad():
                    made = tensors_in(tape_collectives.blocking(operator, args, kwargs))
                for old, new in zip(results, made, strict=True):
                    if old.tensor().data_ptr() != new.data_ptr():
                        old.tensor().copy_(new)


class Unwatched:
    muted = nullcontext

    def findings(self):
        return []


class TapeDevice:
    device = torch.device("cpu")

    def __init__(self, tag=None, reorders=False):
        self.unchecked = set()
        self.graphs = weakref.WeakSet()

    def enter(self):
        pass

    def new_watch(self):
        return Unwatched()

    def warming(self, watch):
        return tape_collectives.Blocking() if torch.distributed.is_initialized() else nullcontext()

    def on_capture_stream(self):
        return nullcontext()

    on_callers_stream = on_capture_stream

    def can_capture(self, group):
        return True

    def destroy_graphs(self, group):
        for graph in self.graphs:
            graph.segments.clear()

    @contextmanager
    def capturing(self, generators, is_audit):
        states = [(g, g.get_state()) for g in (torch.default_generator, *generators)]
        tape = Tape()
        try:
            is_open.value = True
            with tape, mock.patch("torch.UntypedStorage.resize_", lambda *a: tape.resize(*a)):
                yield tape
        finally:
            is_open.value = False
            tape.undo()
            for generator, state in states:
                generator.set_state(state)
        self.graphs.add(tape)

    def may_keep_results(self):
        return not self.graphs

    def default_generator(self):
        return torch.default_generator

    def release_cached_memory(self):
        pass

    def reserved_bytes(self):
        return 0


@contextmanager
def installed():
    # Libraries ask whether a capture is open, in order to leave out their reads.
    with (
        mock.patch("stepgraph._runtime.cuda_device.open_device", TapeDevice),
        mock.patch("torch.cuda.is_current_stream_capturing", is_open.__bool__),
    ):
        yield
