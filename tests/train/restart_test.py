"""Stops and resumes the real trainer. Usage: restart_test.py CASE TRAINER"""

import contextlib
import json
import os
import random
import re
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import main, require_packages, run, skip, succeed

STEPS = 1200


class Job:
    """One command line, with a folder of its own."""

    def __init__(self, trainer, name, period):
        self.folder = Path(name)
        self.folder.mkdir()
        self.checkpoint = self.folder / "run.safetensors"
        self.flags = {
            "--steps": STEPS,
            "--dropout": 0.1,
            "--log-every": 10,
            "--val-every": 200,
            "--val-batches": 6,
            "--checkpoint": self.checkpoint,
            "--checkpoint-every": period,
            "--metrics": self.folder / "metrics.jsonl",
            "--summary": self.folder / "summary.json",
        }
        self.trainer = trainer

    def command(self, changes=None, resume=True):
        flags = self.flags | (changes or {})
        words = [f"{flag}={value}" for flag, value in flags.items()]
        return [self.trainer, *words, *(["--resume"] if resume else [])]

    @contextlib.contextmanager
    def past(self, step, changes=None):
        """Yields the process once it has reported `step`, and what it has printed."""
        with subprocess.Popen(
            self.command(changes), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                output = ""
                for line in process.stdout:
                    output += line
                    progress = re.match(r"step +(\d+)/", line)
                    if progress and int(progress[1]) >= step:
                        break
                else:
                    if "no usable GPU" in output:
                        skip("no GPU", gpu_test=True)
                    raise AssertionError(f"status {process.wait()} before step {step}:\n{output}")
                yield process, output
            finally:
                process.kill()

    def stop(self, number, step, changes=None):
        """Sends a signal after `step`, and returns the steps at which the run began and ended."""
        with self.past(step, changes) as (process, output):
            process.send_signal(number)
            output += process.stdout.read()
            assert process.wait() == 128 + number, f"status {process.returncode}:\n{output}"
        stopped = re.search(rf"stopped by {number.name} after step (\d+)", output)
        assert stopped and "warning" not in output, output
        print(f"{changes or ''} from step {first_step(output)}: {stopped[0]}")
        return first_step(output), int(stopped[1])

    def metrics(self):
        text = self.flags["--metrics"].read_text()
        assert text.endswith("\n")
        return [json.loads(line) | {"ms_per_step": None} for line in text.splitlines()]

    def results(self):
        summary = json.loads(self.flags["--summary"].read_text())
        keys = ("weights_hash", "train_loss", "val_loss", "best_val_loss")
        return {key: summary[key] for key in keys}


def first_step(output):
    resumed = re.search(r"resuming from .* after step (\d+)", output)
    assert resumed or "starting afresh" in output, output
    return int(resumed[1]) if resumed else 0


@contextlib.contextmanager
def compared_with_unbroken(trainer, period):
    """Yields a job, which must end as one that was never stopped does."""
    unbroken, job = Job(trainer, "unbroken", 0), Job(trainer, "broken", period)
    with ThreadPoolExecutor() as pool:
        reference = pool.submit(succeed, *unbroken.command(resume=False))
        yield job
        reference.result()
    print(f"unbroken: {unbroken.results()}\nresumed:  {job.results()}")
    assert [line["step"] for line in unbroken.metrics() if "loss" in line] == [*range(1, STEPS + 1)]
    for ours, wanted in zip(job.metrics(), unbroken.metrics(), strict=True):
        assert ours == wanted, f"the metrics first differ at {ours}, which should be {wanted}"
    assert job.results() == unbroken.results()
    same = job.checkpoint.read_bytes() == unbroken.checkpoint.read_bytes()
    assert same, "the last checkpoints differ"
    assert sorted(os.listdir(job.folder)) == ["metrics.jsonl", "run.safetensors", "summary.json"]


def kills(trainer):
    seed = random.randrange(1 << 32)
    print(f"seed {seed}")
    chance = random.Random(seed)
    with compared_with_unbroken(trainer, period=30) as job:
        starts = []
        # The last third is left free, so that a late kill still finds the trainer at work.
        for step in sorted(chance.sample(range(STEPS * 2 // 3), 20)):
            with job.past(step) as (process, output):
                time.sleep(chance.uniform(0, 0.015))
                process.kill()
                output += process.stdout.read()
                assert process.wait() == -signal.SIGKILL, f"status {process.returncode}:\n{output}"
            assert f"step {STEPS}/" not in output and "warning" not in output, output
            starts.append(first_step(output))
            files = sorted(os.listdir(job.folder))
            print(f"from step {starts[-1]}, killed after step {step}, leaving {files}")
            assert len(files) <= 4
        assert starts == sorted(starts) and len(set(starts)) >= 5, starts
        assert first_step(succeed(*job.command())) >= starts[-1]


def stop_in_turn(job, turns):
    """Each turn is a signal and a mode. No step may be lost between them."""
    done = 0
    for number, mode in turns:
        began, ended = job.stop(number, done + 20, {"--mode": mode})
        assert began == done and ended >= done + 20
        done = ended
    return done


def signals(trainer):
    with compared_with_unbroken(trainer, period=0) as job:
        done = stop_in_turn(job, [(signal.SIGTERM, "graph"), (signal.SIGINT, "graph")])
        assert first_step(succeed(*job.command())) == done
        # As after a kill between the last checkpoint and the summary.
        job.flags["--summary"].unlink()
        assert first_step(succeed(*job.command())) == STEPS


def modes(trainer):
    with compared_with_unbroken(trainer, period=70) as job:
        turns = [(signal.SIGTERM, mode) for mode in ("plain-graph", "eager", "graph")]
        done = stop_in_turn(job, turns)
        assert first_step(succeed(*job.command({"--mode": "plain-graph"}))) == done


def refusals(trainer):
    job = Job(trainer, "job", 0)
    job.flags["--steps"] = 1_000_000

    def refuse(cause, changes=None, resume=True):
        before = job.checkpoint.read_bytes()
        status, output = run(*job.command(changes, resume))
        print(output.strip())
        assert status == 1 and cause in output and str(job.checkpoint) in output, status
        unchanged = job.checkpoint.read_bytes() == before
        assert unchanged

    _, done = job.stop(signal.SIGTERM, 20)
    good = job.checkpoint.read_bytes()
    with job.past(done) as (process, output):
        refuse("another process is writing")
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (len(good) // 2, len(good) // 2))
        process.terminate()
        output += process.stdout.read()
        assert process.wait() == 1 and "run.safetensors is unchanged" in output, output
    print(output.splitlines()[-1])
    unchanged = job.checkpoint.read_bytes() == good
    assert unchanged and sorted(os.listdir(job.folder)) == ["metrics.jsonl", "run.safetensors"]

    metrics = job.metrics()
    Path("other.txt").write_text("some other text. " * 100)
    refuse("add --resume", resume=False)
    refuse("width was 128 and is now 384", {"--preset": "small"})
    refuse("seed was 1 and is now 2", {"--seed": 2})
    refuse("data_crc32 was", {"--data": "other.txt"})
    refuse("past --steps 5", {"--steps": 5})
    middle = len(good) // 2
    for cause, contents in {
        "truncated": good[:middle],
        "checksum": good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :],
        "format version is 2": good.replace(b'"version":"1"', b'"version":"2"', 1),
    }.items():
        job.checkpoint.write_bytes(contents)
        refuse(cause)
    assert job.metrics() == metrics

    require_packages("numpy", "safetensors", gpu_test=True)
    from safetensors import safe_open

    job.checkpoint.write_bytes(good)
    with safe_open(job.checkpoint, "numpy") as file:
        metadata = file.metadata()
        print(metadata)
        assert metadata["step"] == metadata["updates"] == metadata["random_iteration"] == str(done)
        variance = file.get_tensor("variance.h.3.mlp.c_fc.weight")
        assert variance.shape == (512, 128) and variance.max() > 0


main(kills, signals, modes, refusals)
