"""Reads a snapshot of the trainer with PyTorch's own tools. Usage: viewer_test.py TRAINER"""

import importlib.util
import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path


def skip(reason):
    required = os.environ.get("STEPGRAPH_REQUIRE_GPU") == "1"
    print(f"{'failed' if required else 'skipped'}: {reason}")
    sys.exit(1 if required else 77)


def check(trainer, folder):
    flags = ["--steps", "30", "--val-batches", "5", "--offload-every", "20"]
    flags += ["--summary", "run.json", "--record-memory-history"]
    run = subprocess.run([trainer, *flags], cwd=folder, capture_output=True, text=True, check=False)
    if "no usable GPU" in run.stderr:
        skip("no GPU")
    assert run.returncode == 0, run.stderr
    if not importlib.util.find_spec("torch"):
        skip("no PyTorch")
    from torch.cuda import _memory_viz as viewer

    summary = json.loads((folder / "run.json").read_text())
    snapshot = pickle.loads((folder / "snapshot_0.pickle").read_bytes())
    stats = viewer.segsum(snapshot)
    assert f"total_reserved: {viewer.Bytes(summary['reserved_bytes'])}" in stats, stats
    assert f"total_allocated: {viewer.Bytes(summary['lasting_bytes'])}" in stats, stats
    assert sum(s["total_size"] for s in snapshot["segments"]) == summary["reserved_bytes"]
    assert sum(s["requested_size"] for s in snapshot["segments"]) == summary["lasting_bytes"]
    assert "<html" in viewer.trace_plot(snapshot)
    assert "<html" in viewer.segment_plot(snapshot)
    print("\n".join(line for line in stats.splitlines() if line.startswith("total")))


with tempfile.TemporaryDirectory() as scratch:
    check(Path(sys.argv[1]).resolve(), Path(scratch))
