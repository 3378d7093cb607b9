"""Repaired optimizers and schedulers follow PyTorch's own."""

import copy
import io

import pytest
import torch
from kit import DEVICE, batch, matches_eager, network, refusal, train_on
from torch import nn, optim
from torch.optim import lr_scheduler as schedules

import stepgraph
from stepgraph._runtime.optimizers.formulas import FORMULAS

DECAY = {"weight_decay": 0.1}
FORMS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "maximize": True, **DECAY}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "foreach": True}),
    ("SGD", {"momentum": 0.9, "fused": True}),
    ("Adam", {"amsgrad": True, "maximize": True, **DECAY}),
    ("Adam", {"foreach": True}),
    ("AdamW", {"fused": True}),
    ("Adamax", DECAY),
    ("NAdam", DECAY),
    ("NAdam", {"decoupled_weight_decay": True, "foreach": True, **DECAY}),
    ("RAdam", {"decoupled_weight_decay": True, **DECAY}),
    ("Adadelta", DECAY),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2, **DECAY}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "foreach": True, **DECAY}),
    ("Rprop", {}),
    ("ASGD", {"t0": 4, "lambd": 0.1, **DECAY}),
    ("Adafactor", DECAY),
    ("Muon", {"adjust_lr_fn": "match_rms_adamw"}),
]


def test_every_optimizer_that_needs_no_closure_has_a_formula():
    kinds = [getattr(optim, name) for name in optim.__all__]
    names = {kind.__name__ for kind in kinds if isinstance(kind, type)}
    assert names - {"Optimizer", "LBFGS", "SparseAdam", "AdamW"} == set(FORMULAS)
    assert names - {"Optimizer", "LBFGS", "SparseAdam"} == {name for name, _ in FORMS}


def drift(group, moves_all):
    def smaller(value):
        return tuple(map(smaller, value)) if isinstance(value, tuple) else value * 0.98

    keys = ["lr", *(("weight_decay", "momentum", "betas", "alpha", "rho") if moves_all else ())]
    group.update({key: smaller(group[key]) for key in keys if key in group})


@pytest.mark.parametrize(
    ("name", "options", "moves_all"),
    [(*form, True) for form in FORMS] + [(*form, False) for form in FORMS[:7]],
)
def test_an_optimizer_follows_its_changing_values(name, options, moves_all):
    def scenario(wrap):
        model = network()
        weights = [p for p in model.parameters() if name != "Muon" or p.dim() == 2]
        groups = [{"params": weights[:1], "lr": 0.02}, {"params": weights[1:]}]
        optimizer = getattr(optim, name)(groups, lr=0.01, **options)
        step = wrap(lambda x: (model.zero_grad(), train_on(model, optimizer, x)))
        for i in range(11):
            step(batch(i))
            for group in optimizer.param_groups:
                drift(group, moves_all)
        assert all(type(group["lr"]) is float for group in optimizer.param_groups)
        return [model, optimizer]

    report = matches_eager(scenario, tolerance=2e-3 if name == "Muon" else 2e-5)
    assert report.captures == 1


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64, torch.bfloat16])
def test_parameters_of_other_types(dtype):
    def scenario(wrap):
        weight = nn.Parameter(torch.randn(6, dtype=dtype, device=DEVICE))
        optimizer = optim.AdamW([weight], 0.05)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (weight - x[0].to(dtype)).abs().square().sum().backward()
            optimizer.step()

        for i in range(8):
            step(batch(i))
        return weight

    matches_eager(scenario, tolerance={torch.float64: 1e-12, torch.bfloat16: 3e-2}.get(dtype, 1e-5))


SCHEDULES = {
    "one cycle": lambda o: schedules.OneCycleLR(o, 0.05, total_steps=20),
    "restarts": lambda o: schedules.CosineAnnealingWarmRestarts(o, 4),
    "sequence": lambda o: schedules.SequentialLR(
        o, [schedules.LinearLR(o, 0.1), schedules.StepLR(o, 2, 0.5)], [8]
    ),
    "function": lambda o: schedules.LambdaLR(o, lambda i: 1 / (1 + i)),
    "plateau": lambda o: schedules.ReduceLROnPlateau(o, patience=0),
}


@pytest.mark.parametrize(
    ("name", "is_first"), [*((name, False) for name in SCHEDULES), ("one cycle", True)]
)
@pytest.mark.filterwarnings("ignore:Detected call of")
def test_a_scheduler_inside_the_step(name, is_first):
    def scenario(wrap):
        model = network()
        optimizer = optim.Adam(model.parameters(), 0.02)
        schedule = SCHEDULES[name](optimizer)

        @wrap
        def step(x):
            if is_first:
                schedule.step()
            loss = train_on(model, optimizer, x)
            if not is_first:
                schedule.step(*([loss] if name == "plateau" else []))

        for i in range(13):
            step(batch(i))
        return [model, schedule.last_epoch, optimizer.param_groups[0]["lr"]]

    matches_eager(scenario)


def test_a_rate_that_the_body_sets():
    def scenario(wrap):
        model = network()
        optimizer = optim.SGD(model.parameters(), 0.1)

        @wrap
        def step(x):
            for rate in (0.3, 0.01):
                optimizer.param_groups[0]["lr"] = rate
                train_on(model, optimizer, x)

        for i in range(7):
            step(batch(i))
        return model

    matches_eager(scenario)


def test_a_rate_that_is_read_after_the_scheduler_is_never_stale():
    model = network()
    optimizer = optim.SGD(model.parameters(), 0.1)
    schedule = schedules.StepLR(optimizer, 7)

    @stepgraph.Step
    def step(x):
        train_on(model, optimizer, x)
        schedule.step()
        return optimizer.param_groups[0]["lr"]

    assert [step(batch(i)) for i in range(6)] == [0.1] * 6
    with pytest.raises(stepgraph.DriftError, match=r"changed .*\['lr'\], which the step then"):
        step(batch(6))
    with pytest.raises(stepgraph.UsageError, match="reset"):
        step(batch(7))
    step.reset()
    assert step(batch(7)) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("name", "options"), [("AdamW", {}), ("AdamW", {"fused": True}), ("NAdam", {})]
)
def test_a_scaler_skips_what_overflows(name, options):
    def scenario(wrap):
        model = network()
        optimizer = getattr(optim, name)(model.parameters(), 0.01, **options)
        scaler = torch.amp.GradScaler(DEVICE, growth_interval=3)

        @wrap
        def step(x, weight):
            optimizer.zero_grad()
            scaler.scale(model(x).square().mean() * weight).backward()
            scaler.step(optimizer)
            scaler.update()

        for i in range(14):
            step(batch(i), torch.tensor(1e38 if i in (0, 1, 9) else 1.0, device=DEVICE))
        return [model, optimizer, scaler.get_scale()]

    matches_eager(scenario)


def test_checkpoints_pass_between_a_step_and_plain_pytorch():
    def scenario(wrap):
        saved = None
        for wrapper in (wrap, lambda function: function, wrap):
            model = network()
            optimizer = optim.NAdam(model.parameters(), 0.01)
            if saved is not None:
                states = torch.load(io.BytesIO(saved.getvalue()))
                model.load_state_dict(states[0])
                optimizer.load_state_dict(states[1])
            step = wrapper(lambda x, model=model, o=optimizer: train_on(model, o, x))
            for i in range(7):
                step(batch(i))
            torch.save((model.state_dict(), optimizer.state_dict()), saved := io.BytesIO())
        assert not optimizer.state_dict()["param_groups"][0]["capturable"]
        return [model, optimizer]

    matches_eager(scenario)


def test_state_that_is_loaded_or_added_later_is_used():
    def scenario(wrap):
        model = network()
        optimizer = optim.Adam(model[0].parameters(), 0.01)
        step = wrap(lambda x: (model.zero_grad(), train_on(model, optimizer, x)))
        for i in range(20):
            if i == 2:
                saved = copy.deepcopy(optimizer.state_dict())
            if i == 7:
                optimizer.load_state_dict(saved)
            if i == 13:
                optimizer.add_param_group({"params": model[2].parameters()})
            step(batch(i))
        return [model, optimizer]

    report = matches_eager(scenario, replays=8)
    # The one with the old state is gone. On a GPU, the new group also moves the step counts.
    assert (report.captures, report.variants) == (3, 2 if DEVICE == "cpu" else 1)


def test_hooks_and_closures_are_still_called():
    def scenario(wrap):
        model = network()
        optimizer = optim.Adam(model.parameters(), 0.01)
        optimizer.register_step_post_hook(lambda *_: model[0].weight.data.mul_(0.9) is None or None)

        def closure(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            return loss.detach()

        step = wrap(lambda x: optimizer.step(lambda: closure(x)))
        return [model, [step(batch(i)) for i in range(8)]]

    matches_eager(scenario)


class Sign(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.sub_(parameter.grad.sign(), alpha=group["lr"])


def test_another_optimizer_is_captured_until_a_value_keeps_changing():
    model = network()
    optimizer = Sign(model.parameters())
    step = stepgraph.Step(lambda x: train_on(model, optimizer, x), max_variants=2)
    for i in range(5):
        step(batch(i))
    assert step.report().replays == 2

    def arguments(i):
        optimizer.param_groups[0]["lr"] *= 0.9
        return (batch(i),)

    step = stepgraph.Step(step.__wrapped__, max_variants=2)
    assert "['lr'] keeps changing" in refusal(step, arguments).hazards[0].message


def test_a_rate_that_is_set_between_two_updates():
    def scenario(wrap):
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        @wrap
        def step(x):
            train_on(model, optimizer, x)
            optimizer.param_groups[0]["lr"] = 0.01
            train_on(model, optimizer, x.flip(0))
            optimizer.param_groups[0]["lr"] = 0.1

        for i in range(10):
            step(batch(i))
        return model

    assert matches_eager(scenario, audit_every=4).audits > 0


def test_a_rate_may_become_a_tensor():
    def scenario(wrap):
        model, rate = network(), torch.tensor(0.5, device=DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = wrap(lambda x: train_on(model, optimizer, x))
        for i in range(12):
            optimizer.param_groups[0]["lr"] = rate.mul_(0.9) if i > 5 else 0.1
            step(batch(i))
        return model

    matches_eager(scenario, audit_every=2)
