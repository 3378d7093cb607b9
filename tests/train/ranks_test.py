"""Runs the real trainer as two ranks on one GPU. Usage: ranks_test.py CASE TRAINER"""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import main, require_packages, run, skip, succeed

LOSS_TOLERANCE = 0.002
MOMENT_TOLERANCE = 0.02
FLAGS = ["--val-batches=4", "--log-every=2", "--deadline=60"]

os.environ.update(
    CUDA_VISIBLE_DEVICES="0",
    NCCL_SOCKET_IFNAME="lo",
    NCCL_IB_DISABLE="1",
    OMPI_ALLOW_RUN_AS_ROOT="1",
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
    OMPI_MCA_hwloc_base_binding_policy="none",
    OMPI_MCA_rmaps_base_oversubscribe="1",
)
# NCCL lets ranks share a GPU only if it takes them for different hosts.
OWN_HOST = ["sh", "-c", 'NCCL_HOSTID=rank$RANK$OMPI_COMM_WORLD_RANK$PMI_RANK exec "$@"', "rank"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def files(name):
    return [f"--{flag}={name}.{flag}" for flag in ("checkpoint", "metrics", "summary")]


def summary(name):
    return json.loads(Path(f"{name}.summary").read_text())


def losses(name):
    lines = map(json.loads, Path(f"{name}.metrics").read_text().splitlines())
    return {line["step"]: line.get("loss") for line in lines if "val_loss" not in line}


def compare_losses(name, wanted_name):
    ours, wanted = losses(name), losses(wanted_name)
    skipped = [[step for step in each if each[step] is None] for each in (ours, wanted)]
    assert ours.keys() == wanted.keys() and skipped[0] == skipped[1], (ours, wanted)
    worst = max(abs(ours[step] - wanted[step]) for step in ours if step not in skipped[0])
    print(f"{name}: losses differ from one rank's by at most {worst:.2g}")
    assert worst <= LOSS_TOLERANCE


def start_two(*command):
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [
        subprocess.Popen(
            [*OWN_HOST, *map(str, command)],
            env={**os.environ, **job, "RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in "01"
    ]


def await_step(process, step):
    output = ""
    for line in process.stdout:
        output += line
        if line.startswith("step ") and int(line.split()[1].partition("/")[0]) >= step:
            return
    if "no usable GPU" in output:
        skip("no GPU", gpu_test=True)
    raise AssertionError(output)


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
    survivor, victim = start_two(trainer, *FLAGS)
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
    first, second = start_two(trainer, *flags, *files("job"))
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
