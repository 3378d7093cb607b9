"""Least squares in CuPy: cupy_descent.py faulty|clean eager."""

import sys

import cupy
from cupy.cuda import nvtx

faulty = sys.argv[1] == "faulty"
x = cupy.linspace(0, 1, 64, dtype=cupy.float32)
weights = cupy.zeros(64, dtype=cupy.float32)
rate = cupy.zeros((), dtype=cupy.float32)
kept = []

with cupy.cuda.Stream(non_blocking=True):
    cupy.empty(1 << 16)  # The pool keeps this, and so need not grow later.
    for index in range(8):
        rate.fill(0.3 / (index + 1))
        kept.append(cupy.empty(64, dtype=cupy.float32))  # This moves the step's temporaries.
        nvtx.RangePush("step")
        error = weights * x - 1
        if faulty:
            weights -= error * x * (0.3 / (index + 1))  # expect: frozen-value
            print(float(error.sum()))  # expect: host-sync pageable-copy
        else:
            weights -= error * x * rate
        nvtx.RangePop()
