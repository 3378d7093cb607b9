"""The update of each optimizer in torch.optim, with its numbers and its counts on the device.

A formula takes parameters `p`, gradients `g`, their state `s` and their group `h`. It returns the
new parameters, and assigns the new state. `s.step` has been advanced. In `h`, a number is a 0-d
tensor, or None if it is optional and 0.
"""

# mypy: no-warn-return-any

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .each import Each


def _decay(p: Each, g: Each, h: Any) -> tuple[Each, Each]:
    if h.weight_decay is None:
        return p, g
    if getattr(h, "decoupled_weight_decay", False):
        return p * (1 - h.lr * h.weight_decay), g
    return p, g + p * h.weight_decay


def _moments(g: Each, s: Any, h: Any) -> tuple[Tensor, Tensor]:
    """Advances both, and returns the corrections of their bias."""
    first, second = h.betas
    s.exp_avg = s.exp_avg.toward(g, 1 - first)
    s.exp_avg_sq = s.exp_avg_sq * second + g * g * (1 - second)
    return 1 - first**s.step, 1 - second**s.step


def sgd(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    if h.momentum is not None:
        s.momentum_buffer = s.momentum_buffer * h.momentum + g * (1 - h.dampening)
        g = g + s.momentum_buffer * h.momentum if h.nesterov else s.momentum_buffer
    return p - g * h.lr


def adam(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    first, second = _moments(g, s, h)
    squares = s.exp_avg_sq
    if h.amsgrad:
        squares = s.max_exp_avg_sq = s.max_exp_avg_sq.maximum(squares)
    return p - s.exp_avg / (squares.sqrt() / second.sqrt() + h.eps) * (h.lr / first)


def adamax(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    s.exp_avg = s.exp_avg.toward(g, 1 - h.betas[0])
    s.exp_inf = (s.exp_inf * h.betas[1]).maximum(abs(g) + h.eps)
    return p - s.exp_avg / s.exp_inf * (h.lr / (1 - h.betas[0] ** s.step))


def nadam(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    _, second = _moments(g, s, h)
    now, later = (
        h.betas[0] * (1 - 0.96 ** (t * h.momentum_decay) / 2) for t in (s.step, s.step + 1)
    )
    s.mu_product = s.mu_product * now
    blend = g * ((1 - now) / (1 - s.mu_product)) + s.exp_avg * (later / (1 - s.mu_product * later))
    return p - blend / ((s.exp_avg_sq / second).sqrt() + h.eps) * h.lr


def radam(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    first, second = _moments(g, s, h)
    limit = 2 / (1 - h.betas[1]) - 1
    length = limit - 2 * s.step * (1 - second) / second
    ratio = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
    rates = Each(torch.where(length > 5, (ratio * second).sqrt(), 0).to(p.tensors[0].dtype))
    scale = (s.exp_avg_sq.sqrt() + h.eps).map(lambda d, r: torch.where(r > 0, r / d, 1), rates)
    return p - s.exp_avg * scale * (h.lr / first)


def adadelta(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    s.square_avg = s.square_avg * h.rho + g * g * (1 - h.rho)
    move = (s.acc_delta + h.eps).sqrt() / (s.square_avg + h.eps).sqrt() * g
    s.acc_delta = s.acc_delta * h.rho + move * move * (1 - h.rho)
    return p - move * h.lr


def adagrad(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    s.sum = s.sum + g * g
    return p - g / (s.sum.sqrt() + h.eps) * (h.lr / (1 + (s.step - 1) * h.lr_decay))


def rmsprop(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    spread = s.square_avg = s.square_avg * h.alpha + g * g * (1 - h.alpha)
    if h.centered:
        s.grad_avg = s.grad_avg.toward(g, 1 - h.alpha)
        spread = spread - s.grad_avg * s.grad_avg
    move = g / (spread.sqrt() + h.eps)
    if h.momentum is not None:
        move = s.momentum_buffer = s.momentum_buffer * h.momentum + move
    return p - move * h.lr


def rprop(p: Each, g: Each, s: Any, h: Any) -> Each:
    shrink, grow, least, most = (x.to(p.tensors[0].dtype) for x in (*h.etas, *h.step_sizes))
    trend = g * s.prev
    factor = trend.map(lambda t: torch.where(t > 0, grow, torch.where(t < 0, shrink, 1)))
    s.step_size = (s.step_size * factor).map(lambda size: size.clamp(least, most))
    s.prev = g.map(lambda slope, t: slope.masked_fill(t < 0, 0), trend)
    return p - s.prev.sign() * s.step_size


def asgd(p: Each, g: Each, s: Any, h: Any) -> Each:
    p, g = _decay(p, g, h)
    p = p * (1 - h.lambd * s.eta) - g * s.eta
    s.ax = s.ax * (1 - s.mu) + p * s.mu
    s.eta = h.lr / (1 + h.lambd * h.lr * s.step) ** h.alpha
    s.mu = 1 / (s.step - h.t0).clamp(min=1)
    return p


def adafactor(p: Each, g: Each, s: Any, h: Any) -> Each:
    weights, slope = p.tensors[0], g.tensors[0]
    floor = torch.finfo(h.dtype).eps if h.eps[0] is None else h.eps[0]
    share = s.step**h.beta2_decay
    if slope.dim() > 1:
        s.row_var = s.row_var.toward(Each([slope.square().mean(-1, keepdim=True)]), share)
        s.col_var = s.col_var.toward(Each([slope.square().mean(-2, keepdim=True)]), share)
        rows, columns = s.row_var.tensors[0], s.col_var.tensors[0]
        variance = rows * columns / rows.mean(-2, keepdim=True).clamp(min=floor)
    else:
        s.variance = s.variance.toward(g * g, share)
        variance = s.variance.tensors[0]
    move = slope * variance.clamp(min=floor * floor).rsqrt()
    size = weights.square().mean().sqrt().clamp(min=h.eps[1]) * s.step.rsqrt().minimum(h.lr)
    size = size / (move.square().mean().sqrt() / h.d).clamp(min=1)
    decayed = p if h.weight_decay is None else p * (1 - h.lr * h.weight_decay)
    return decayed - Each([move]) * size


def muon(p: Each, g: Each, s: Any, h: Any) -> Each:
    from torch.optim._muon import _adjust_lr, _zeropower_via_newtonschulz

    momentum = 0 if h.momentum is None else h.momentum
    s.momentum_buffer = s.momentum_buffer.toward(g, 1 - momentum)
    move = (g.toward(s.momentum_buffer, momentum) if h.nesterov else s.momentum_buffer).tensors[0]
    move = _zeropower_via_newtonschulz(move, h.ns_coefficients, h.ns_steps, h.eps).to(move.dtype)
    decayed = p if h.weight_decay is None else p * (1 - h.lr * h.weight_decay)
    return decayed - Each([move]) * (h.lr * _adjust_lr(1.0, h.adjust_lr_fn, move.shape))


class Formula(NamedTuple):
    update: Callable[[Each, Each, Any, Any], Each]
    numbers: tuple[str, ...]
    """The group's values that may change, apart from `lr` and `weight_decay`."""
    is_elementwise: bool = True


OPTIONAL = ("weight_decay", "momentum")
COUNTS = ("step", "mu_product", "eta", "mu")
"""The state that is one number for each parameter."""

FORMULAS = {
    "SGD": Formula(sgd, ("momentum", "dampening")),
    "Adam": Formula(adam, ("betas", "eps")),
    "Adamax": Formula(adamax, ("betas", "eps")),
    "NAdam": Formula(nadam, ("betas", "eps", "momentum_decay")),
    "RAdam": Formula(radam, ("betas", "eps")),
    "Adadelta": Formula(adadelta, ("rho", "eps")),
    "Adagrad": Formula(adagrad, ("lr_decay", "eps")),
    "RMSprop": Formula(rmsprop, ("alpha", "eps", "momentum")),
    "Rprop": Formula(rprop, ("etas", "step_sizes")),
    "ASGD": Formula(asgd, ("lambd", "alpha", "t0")),
    "Adafactor": Formula(adafactor, ("beta2_decay", "d"), is_elementwise=False),
    "Muon": Formula(muon, ("momentum",), is_elementwise=False),
}
"""By the class that defines `step`. AdamW has Adam's."""
