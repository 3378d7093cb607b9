"""Runs the real trainer as two ranks on one GPU. Usage: ranks_test.py CASE TRAINER"""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from harness import main, require_packages, run, skip, succeed
from job import (
    FLAGS,
    MOMENT_TOLERANCE,
    OWN_HOST,
    await_step,
    compare_losses,
    files,
    free_port,
    start,
    summary,
)


def launchers(trainer):
    flags = [*FLAGS, "--steps=12", "--warmup-steps=4", "--inject-nan=7"]
    succeed(trainer, *flags, "--batch=24", *files("alone"))
    require_packages("numpy", "safetensors", gpu_test=True)
    import numpy as np
    from safetensors.numpy import load_file

    def moments(name):
        tensors = load_file(f"{name}.checkpoint")
        return np.concatenate([tensors[key].ravel() for key in sorted(tensors) if "mean." in key])

    commands = {
        "torchrun": [
            *("torchrun", "--nproc-per-node=2", "--no-python", "--master-addr=127.0.0.1"),
            f"--master-port={free_port()}",
        ],
        "mpirun": ["mpirun", "-n", "2"],
    }
    for name in commands:
        if not shutil.which(name):
            skip(f"no {name}", gpu_test=True)

    def launch(name):
        pauses = ["--offload-every=5"] if name == "mpirun" else []
        return succeed(*commands[name], *OWN_HOST, trainer, *flags, *pauses, *files(name))

    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(launch, commands))
    # The trainer itself fails unless all of its ranks end with the same weights.
    for name, output in zip(commands, outputs, strict=True):
        assert "stepgraph: warning" not in output and output.count("step 12/12") == 1, output
        assert (summary(name)["ranks"], summary(name)["skipped_updates"]) == (2, 1)
        compare_losses(name, "alone")
        error = np.linalg.norm(moments(name) - moments("alone")) / np.linalg.norm(moments("alone"))
        print(f"{name}: AdamW's first moments differ by {error:.2%}")
        assert error <= MOMENT_TOLERANCE
    assert summary("torchrun")["weights_hash"] == summary("mpirun")["weights_hash"]


def killed(trainer):
    survivor, victim = start(2, trainer, *FLAGS)
    with survivor, victim:
        try:
            await_step(survivor, 6)
            victim.kill()
            began = time.monotonic()
            output = survivor.communicate(timeout=60)[0]
        finally:
            survivor.kill()
    print(f"the other rank ended after {time.monotonic() - began:.2f} s:\n{output}")
    assert survivor.returncode == 1 and "rank 1 is gone" in output


def world_size(trainer):
    """A signal to one rank stops both, and a single rank goes on from their checkpoint."""
    flags = [*FLAGS, "--steps=40"]
    first, second = start(2, trainer, *flags, *files("job"))
    with first, second:
        await_step(first, 4)
        second.send_signal(signal.SIGTERM)
        outputs = [process.communicate(timeout=90)[0] for process in (first, second)]
    assert (first.returncode, second.returncode) == (143, 143), outputs
    output = succeed(trainer, *flags, "--batch=24", "--resume", *files("job"))
    assert "resuming from" in output and "note:" not in output, output
    succeed(trainer, *flags, "--batch=24", *files("alone"))
    compare_losses("job", "alone")


def fake(trainer):
    flags = ["--fake-world=512", "--fake-rank=37", "--profile-ranks=0", "--steps=8"]
    output = succeed(trainer, *FLAGS, *flags)
    assert "warning" not in output and os.listdir() == ["snapshot_37.pickle"], output


def skips(trainer):
    """The step with a NaN changes nothing, and a run of them stops the trainer."""
    flags = [*FLAGS, "--warmup-steps=100"]
    succeed(trainer, *flags, "--steps=9", *files("before"))
    output = succeed(trainer, *flags, "--steps=10", "--inject-nan=10", *files("skipped"))
    assert "step 10  skipped" in output and summary("skipped")["skipped_updates"] == 1, output
    assert summary("skipped")["weights_hash"] == summary("before")["weights_hash"]
    status, output = run(trainer, "--steps=1", "--inject-nan=1")
    assert status == 1 and "every update" in output, output


if __name__ == "__main__":
    main(launchers, killed, world_size, fake, skips)
