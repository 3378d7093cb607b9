#!/usr/bin/env python3
"""Runs stepgraph-check on real programs, in parallel. Run it from the repository's root.

Without a GPU it exits 77, which CTest reports as skipped. So is a single test whose Python package
is missing. STEPGRAPH_REQUIRE_GPU=1 makes both a failure.
"""

import argparse
import ctypes
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent / "programs"
REQUIRED = os.environ.get("STEPGRAPH_REQUIRE_GPU") == "1"
TIMEOUT = 240

# The cases of cases.cu whose hazard shows in each mode. The last one may crash its process.
BOTH = "host_sync allocation legacy_stream unjoined_stream outside_dependency pageable_copy"
CASES = {
    "eager": f"{BOTH} escaped_work host_buffer_filled_in_step frozen_value frozen_grid"
    " frozen_member changing_address changing_work waived",
    "graph": f"{BOTH} escaped_work other_thread host_buffer frozen_value freed_memory"
    " host_buffer_freed",
}

# Script, the packages that it needs, and its runs. The slowest come first.
SCRIPTS = [
    ("torch_compiled", "torch triton", "faulty:eager clean:eager clean:graph"),
    ("nccl_ranks", "torch", "faulty:eager clean:eager clean:graph"),
    ("jax_descent", "jax cupy", "faulty:eager clean:eager"),
    ("torch_steps", "torch", "faulty:eager clean:eager faulty:graph clean:graph"),
    ("torch_graphs", "torch", "faulty:graph clean:graph"),
    ("torch_two_models", "torch", "faulty:eager clean:eager"),
    ("torch_unmarked", "torch", "faulty:eager clean:eager"),
    ("triton_kernels", "torch triton", "faulty:eager faulty:graph clean:eager clean:graph"),
    ("cupy_descent", "cupy", "faulty:eager clean:eager"),
]


class Skip(Exception):
    pass


def expectations(source, functions, mode):
    """The (line, rule) pairs that must be errors, and those that may be: `rule?`."""
    everything = list(enumerate(source.read_text().splitlines(), 1))
    lines = [] if functions else everything
    for function in functions:
        start = next(n for n, text in everything if f"void {function}(" in text)
        end = next(n for n, text in everything[start:] if text == "}")
        lines += everything[start:end]
    label = f"expect in {mode}:"
    if not any(label in text for _, text in lines):
        label = "expect:"
    marks = {(n, rule) for n, text in lines for rule in text.partition(label)[2].split()}
    required = {(n, rule) for n, rule in marks if not rule.endswith("?")}
    return required, {(n, rule.rstrip("?")) for n, rule in marks}


class Suite:
    def __init__(self, build, record):
        self.checker = build / "bin/stepgraph-check"
        self.cases = build / "test-bin/check-cases"
        self.graph_cases = build / "test-bin/check-graph-cases"
        self.watch_test = build / "test-bin/check-watch-test"
        self.bin = build / "bin"
        self.record = record

    def check(self, command, *options, name=None, env=None):
        """Returns the JSON report, with what the program printed under `output`."""
        if name and self.record:
            options += ("--record", self.record / f"{name}.trace")
        with tempfile.NamedTemporaryFile() as file:
            done = subprocess.run(
                [self.checker, "--format", "json", "--output", file.name, *options, "--", *command],
                capture_output=True,
                text=True,
                timeout=TIMEOUT,
                env={**os.environ, **(env or {})},
                check=False,
            )
            report = json.loads(Path(file.name).read_text() or "{}")
        assert report.get("exit_code") == done.returncode, done.stderr[-2000:]
        return {**report, "output": done.stdout + done.stderr}

    @staticmethod
    def judge(report, source, form, *functions, mode=None):
        errors = [f for f in report["findings"] if f["level"] == "error"]
        found = {(f["location"]["line"], f["rule"]) for f in errors}
        required, allowed = expectations(source, functions, mode)
        if form == "clean":
            required = allowed = set()
        context = [f["message"] for f in errors], report["problems"], report["output"][-1500:]
        assert required <= found <= allowed, (required - found, found - allowed, context)
        assert all(Path(f["location"]["file"]).name == source.name for f in errors), context
        assert report["exit_code"] == (1 if required else 0), context

    def cuda_cases(self, form, mode):
        names = CASES[mode].split()
        command = [self.cases, form, mode, *names]
        report = self.check(command, "--step", "step *", name=f"cases.{form}.{mode}")
        self.judge(report, PROGRAMS / "cases.cu", form, *names)

    def script(self, name, packages, form, mode):
        missing = [p for p in packages.split() if not importlib.util.find_spec(p)]
        if missing:
            raise Skip(f"needs {missing}")
        source = PROGRAMS / f"{name}.py"
        options = ("--step", "step *") if name == "torch_steps" else ()
        command = [sys.executable, source, form, mode]
        report = self.check(command, *options, name=f"{name}.{form}.{mode}")
        self.judge(report, source, form, mode=mode)
        assert not report["problems"], report["output"][-1500:]
        if name == "torch_unmarked":
            assert report["processes"][0]["steps"] == 60, report["processes"]
        if name == "torch_two_models":
            assert report["processes"][0]["steps"] == 12, report["processes"]
        if name in ("torch_steps", "torch_two_models") and form == "clean":
            assert not report["findings"], [f["message"] for f in report["findings"]]
        if name == "nccl_ranks":
            assert [p["rank"] for p in report["processes"]] == [0, 1], report["processes"]
            assert all(f["ranks"] == [1] for f in report["findings"] if f["level"] == "error")

    def library_sample(self, name, mode):
        command = [self.bin / f"sample-{name}"]
        report = self.check(command, name=f"{name}.{mode}", env={"STEPGRAPH_MODE": mode})
        messages = [f["message"] for f in report["findings"]]
        assert (report["exit_code"], messages) == (0, []), (messages, report["problems"])
        assert report["processes"][0]["replays"] > 0, report["processes"]

    def watch(self, name):
        done = subprocess.run(
            [self.watch_test, name], capture_output=True, text=True, timeout=TIMEOUT, check=False
        )
        assert done.returncode == 0, (done.returncode, done.stdout[-3000:], done.stderr[-1000:])

    def test_steps_without_marks(self):
        for form, options in (("faulty", ()), ("clean", ("--step-function", "named_step"))):
            command = [self.cases, form, "eager", "unmarked"]
            report = self.check(command, *options, name=f"unmarked.{form}.eager")
            self.judge(report, PROGRAMS / "cases.cu", form, "named_step")
            assert report["processes"][0]["steps"] == 6, report["processes"]

    def test_graphs_as_they_are_launched(self):
        for form in ("faulty", "clean"):
            report = self.check([self.graph_cases, form], name=f"graph_cases.{form}.graph")
            self.judge(report, PROGRAMS / "graph_cases.cu", form)

    def test_calls_of_a_python_function_are_counted(self):
        if not importlib.util.find_spec("torch"):
            raise Skip("needs torch")
        command = [sys.executable, PROGRAMS / "torch_two_models.py", "clean", "eager"]
        report = self.check(command, "--step-function", "train_step")
        assert (report["exit_code"], report["processes"][0]["steps"]) == (0, 12), report

    def test_findings_survive_a_kill(self):
        report = self.check([self.cases, "faulty", "eager", "killed"])
        self.judge(report, PROGRAMS / "cases.cu", "faulty", "killed")
        assert "signal 9" in report["problems"][0]

    def test_findings_survive_an_interrupt(self):
        command = [self.checker, "--", self.cases, "faulty", "eager", "endless"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as checker:
            assert checker.stdout.readline() == "running\n"
            checker.send_signal(signal.SIGINT)
            assert "error[host-sync]" in checker.communicate(timeout=TIMEOUT)[0]
        assert checker.returncode == 1

    def test_max_steps_ends_an_endless_job(self):
        report = self.check([self.cases, "clean", "eager", "endless"], "--max-steps", "20")
        assert (report["exit_code"], report["processes"][0]["steps"]) == (0, 20), report

    def test_ranks_are_merged_and_selected(self):
        each = f"RANK=$r {self.cases} faulty eager host_sync"
        command = ["sh", "-c", f"for r in 0 1 2; do {each} & done; wait"]
        assert [f["ranks"] for f in self.check(command, "--ranks", "0,2")["findings"]] == [[0, 2]]

    def test_a_missing_cupti_is_named(self):
        command = [self.cases, "clean", "eager", "host_sync"]
        report = self.check(command, env={"STEPGRAPH_CUPTI": "/nowhere/libcupti.so"})
        assert report["exit_code"] == 2
        assert "/nowhere/libcupti.so" in report["problems"][0]

    def test_the_sample_gives_the_documented_report(self):
        report = self.check([self.bin / "sample-hazards"], name="sample")
        rules = sorted(f["rule"] for f in report["findings"])
        assert rules == ["frozen-value", "host-sync", "legacy-stream"], rules

    def tests(self):
        for name, packages, runs in SCRIPTS:
            for form, mode in (run.split(":") for run in runs.split()):
                yield f"{name} {form} {mode}", partial(self.script, name, packages, form, mode)
        source = (PROGRAMS.parent / "watch_test.cu").read_text()
        for name in re.findall(r'TEST_CASE\("(.*?)"', source):
            yield f"watch: {name}", partial(self.watch, name)
        for name in dir(self):
            if name.startswith("test_"):
                yield name[5:].replace("_", " "), getattr(self, name)
        for name in ("loop", "branch", "buckets", "offload", "port-after"):
            for mode in ("replay", "recapture"):
                yield f"sample {name} {mode}", partial(self.library_sample, name, mode)
        # Its Value is set for some iterations only, which the library's own launches must not show.
        yield "sample break replay", partial(self.library_sample, "break", "replay")
        # It asks for a profile, which needs replay mode.
        yield "sample reorder replay", partial(self.library_sample, "reorder", "replay")
        for mode in CASES:
            for form in ("faulty", "clean"):
                yield f"cases {form} {mode}", partial(self.cuda_cases, form, mode)


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def run(test):
    name, function = test
    try:
        function()
    except Skip as reason:
        print(f"{'FAILED' if REQUIRED else 'skipped'}: {name}: {reason}", flush=True)
        return "failed" if REQUIRED else "skipped"
    except (AssertionError, LookupError, OSError, ValueError, subprocess.TimeoutExpired):
        print(f"FAILED: {name}\n{traceback.format_exc(limit=-1)}", flush=True)
        return "failed"
    return "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/, lib/ and test-bin/")
    parser.add_argument("--only", default="", help="run the tests that this expression matches")
    parser.add_argument("--record", type=Path, help="save each run's trace in this folder")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if not has_gpu():
        print("failed: no GPU, and STEPGRAPH_REQUIRE_GPU=1" if REQUIRED else "skipped: no GPU")
        return 1 if REQUIRED else 77
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.
    if options.record:
        options.record.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "2")  # Contexts start one at a time.
    suite = Suite(options.build.resolve(), options.record)
    tests = [test for test in suite.tests() if re.search(options.only, test[0])]
    started = time.monotonic()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(run, tests))
    counts = ", ".join(f"{results.count(r)} {r}" for r in ("passed", "failed", "skipped"))
    print(f"checker suite: {counts} in {time.monotonic() - started:.0f} s")
    return int("failed" in results or not results)


if __name__ == "__main__":
    sys.exit(main())
