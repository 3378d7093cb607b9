"""The stack sampler must see what the interpreter sees: python_frames_test.py PROBE_LIBRARY."""

import ctypes
import sys
import traceback

if not (3, 10) <= sys.version_info[:2] <= (3, 15):
    sys.exit(77)

sample_frames = ctypes.CDLL(sys.argv[1]).sample_frames  # Calls release the interpreter's lock.
sample_frames.restype = ctypes.c_char_p


def compare(on_worker):
    sampled, actual = sample_frames(on_worker), traceback.extract_stack()
    expected = [f"{frame.filename}:{frame.lineno}:{frame.name}" for frame in reversed(actual)]
    assert sampled.decode().splitlines() == expected, (sampled, expected)


def größe():
    yield compare(on_worker=0)


class Layer:
    def __call__(self):
        return list(größe())


for _ in range(100):  # Enough for the interpreter to specialize the calls.
    Layer()()
    compare(on_worker=0)
    compare(on_worker=1)
