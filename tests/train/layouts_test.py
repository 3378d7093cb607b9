"""Runs the trainer under tensor parallelism and a sharded optimizer, and at its largest size.
Usage: layouts_test.py CASE TRAINER"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import main, require_gpu, require_packages, succeed
from job import (
    LOSS_TOLERANCE,
    MOMENT_TOLERANCE,
    compare_losses,
    files,
    finish,
    losses,
    start,
    summary,
)

SEQUENCES = 24
# The update is clipped, so a gradient that counted twice towards the norm would show.
RECIPE = [
    "--log-every=2",
    "--deadline=60",
    "--warmup-steps=4",
    "--clip-norm=0.25",
    "--inject-nan=7",
]


def train(trainer, name, *flags, parts=1, replicas=1, zero=0):
    layout = [f"--tensor-parallel={parts}", f"--zero={zero}", f"--batch={SEQUENCES // replicas}"]
    layout.append(f"--val-batches={4 * replicas}")  # The same sequences, in smaller batches.
    # The trainer itself fails unless all of its ranks end with the same weights.
    output = finish(start(parts * replicas, trainer, *RECIPE, *layout, *flags, *files(name)))
    assert "stepgraph: warning" not in output, output
    return output


def compare(name, wanted_name):
    import numpy as np
    from safetensors.numpy import load_file

    compare_losses(name, wanted_name)
    validated = [summary(each)["val_loss"] for each in (name, wanted_name)]
    assert abs(validated[0] - validated[1]) <= LOSS_TOLERANCE, validated
    ours, wanted = load_file(f"{name}.checkpoint"), load_file(f"{wanted_name}.checkpoint")
    errors = {
        key: np.linalg.norm(ours[key] - wanted[key]) / np.linalg.norm(wanted[key])
        for key in wanted
        if key.startswith(("mean.", "variance."))
    }
    worst = max(errors, key=errors.get)
    print(f"{name}: each tensor of moments differs by at most {errors[worst]:.2%} ({worst})")
    assert errors[worst] <= MOMENT_TOLERANCE


def prepare():
    require_gpu()
    require_packages("numpy", "safetensors", gpu_test=True)


def grids(trainer):
    prepare()
    train(trainer, "alone", "--steps=12")

    def run(layout):
        parts, replicas, zero = layout
        name = f"{replicas}x{parts}-zero{zero}"
        more = ["--offload-every=5", "--recompute", "--sample=8"] if zero else []
        more += ["--val-every=5", "--keep-best", f"--export={name}"]
        train(trainer, name, "--steps=12", *more, parts=parts, replicas=replicas, zero=zero)
        return name

    with ThreadPoolExecutor(2) as pool:
        names = list(pool.map(run, [(2, 2, 0), (2, 2, 1), (4, 1, 0), (4, 1, 1)]))
    for name in names:
        assert (summary(name)["ranks"], summary(name)["skipped_updates"]) == (4, 1)
        assert Path(f"{name}/model.safetensors").exists() and list(Path().glob(f"{name}*best*"))
        compare(name, "alone")


def resumes(trainer):
    """Four steps under each of three layouts. The shape leaves gaps in every flat array."""
    prepare()
    flags = ["--heads=6", "--width=144", "--context=40", "--final-rate-share=1", "--resume"]
    train(trainer, "alone", *flags, "--steps=12")
    train(trainer, "job", *flags, "--steps=4", parts=2, replicas=2, zero=1)
    shutil.copy("job.checkpoint", "first.checkpoint")
    for steps, layout in ((8, {"parts": 3}), (12, {"replicas": 2, "zero": 1})):
        output = train(trainer, "job", *flags, f"--steps={steps}", **layout)
        assert f"after step {steps - 4}" in output, output
    compare("job", "alone")
    # With no step to do, a run takes the weights apart and puts them together.
    for name in ("whole", "cut"):
        shutil.copy("first.checkpoint", f"{name}.checkpoint")
    train(trainer, "whole", *flags, "--steps=4")
    train(trainer, "cut", *flags, "--steps=4", parts=2)
    assert summary("cut")["weights_hash"] == summary("whole")["weights_hash"]


def memory(trainer):
    prepare()
    flags = ["--preset=small", "--steps=5", "--val-batches=1"]
    succeed(trainer, *flags, "--batch=2", "--summary=1.summary")

    def run(ranks):
        finish(start(ranks, trainer, *flags, "--batch=2", "--zero=1", f"--summary={ranks}.summary"))
        return ranks

    whole = summary(1)
    with ThreadPoolExecutor() as pool:
        for ranks in pool.map(run, (2, 4)):
            own = summary(ranks)
            ratio = whole["optimizer_bytes"] / own["optimizer_bytes"]
            print(f"{ranks} ranks: the optimizer's memory falls {ratio:.3f} times")
            assert abs(ratio / ranks - 1) < 0.001
            saved = whole["optimizer_bytes"] - own["optimizer_bytes"]
            assert abs((whole["lasting_bytes"] - own["lasting_bytes"]) / saved - 1) < 0.001


def largest(trainer):
    require_gpu()
    flags = ["--preset=gpt2-xl", "--steps=30", "--warmup-steps=10", "--val-batches=1"]
    print(
        succeed(trainer, *flags, "--log-every=10", "--metrics=xl.metrics", "--summary=xl.summary")
    )
    print(summary("xl"))
    assert summary("xl")["skipped_updates"] == 0 and 0 < summary("xl")["peak_share"] < 1
    assert losses("xl")[1] > 10 and summary("xl")["val_loss"] < 4


if __name__ == "__main__":
    main(grids, resumes, memory, largest)
