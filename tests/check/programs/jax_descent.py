"""A small network in JAX: jax_descent.py faulty|clean eager."""

import functools
import os
import sys

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy
from cupy.cuda import nvtx

faulty = sys.argv[1] == "faulty"


def loss_of(weights, x):
    return jnp.mean(jnp.square(jnp.tanh(x @ weights[0]) @ weights[1] - 1))


@functools.partial(jax.jit, donate_argnums=0)
def update(weights, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    return [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)], loss


weights = [jnp.full((16, 32), 0.01), jnp.full((32, 4), 0.01)]
x = jax.device_put(numpy.ones((8, 16), numpy.float32))
for _ in range(8):
    nvtx.RangePush("step")
    weights, loss = update(weights, x)
    if faulty:
        print(float(loss))  # expect: host-sync
    nvtx.RangePop()
    loss.block_until_ready()
