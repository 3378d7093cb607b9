"""What the Python tests share."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def skip(reason, gpu_test=False):
    required = gpu_test and os.environ.get("STEPGRAPH_REQUIRE_GPU") == "1"
    print(f"{'failed' if required else 'skipped'}: {reason}")
    sys.exit(1 if required else 77)


def require_packages(*names, gpu_test=False):
    for name in names:
        if not importlib.util.find_spec(name):
            skip(f"no {name}", gpu_test)


def require_gpu():
    try:
        found = ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        found = False
    if not found:
        skip("no GPU", gpu_test=True)


def run(*command):
    """Returns the exit status, and all that the command printed."""
    done = subprocess.run(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if "no usable GPU" in done.stdout:
        skip("no GPU", gpu_test=True)
    return done.returncode, done.stdout


def succeed(*command):
    status, output = run(*command)
    assert status == 0, f"{command} ended with {status}:\n{output}"
    return output


def main(*cases):
    """Runs the case named by the first argument in a scratch folder. The others are paths."""
    case = {case.__name__: case for case in cases}[sys.argv[1]]
    programs = [Path(word).resolve() for word in sys.argv[2:]]
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        case(*programs)
