"""Starts the real trainer, as one rank or several on one GPU, and reads its results."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import skip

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


def start(ranks, *command):
    job = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [
        subprocess.Popen(
            [*OWN_HOST, *map(str, command)],
            env={**os.environ, **job, "RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in map(str, range(ranks))
    ]


def finish(processes):
    """Waits for all ranks to succeed, and returns what they printed."""
    try:
        with ThreadPoolExecutor(len(processes)) as pool:
            outputs = list(pool.map(lambda rank: rank.communicate(timeout=200)[0], processes))
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(outputs)
    return "".join(outputs)


def await_step(process, step):
    output = ""
    for line in process.stdout:
        output += line
        if line.startswith("step ") and int(line.split()[1].partition("/")[0]) >= step:
            return
    if "no usable GPU" in output:
        skip("no GPU", gpu_test=True)
    raise AssertionError(output)
