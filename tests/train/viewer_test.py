"""Reads a snapshot of the trainer with PyTorch's own tools. Usage: viewer_test.py CASE TRAINER"""

import json
import pickle
from pathlib import Path

from harness import main, require_packages, succeed


def opens(trainer):
    flags = ["--steps", "30", "--val-batches", "5", "--offload-every", "20"]
    flags += ["--summary", "run.json", "--record-memory-history"]
    succeed(trainer, *flags)
    require_packages("torch", gpu_test=True)
    from torch.cuda import _memory_viz as viewer

    summary = json.loads(Path("run.json").read_text())
    snapshot = pickle.loads(Path("snapshot_0.pickle").read_bytes())
    stats = viewer.segsum(snapshot)
    assert f"total_reserved: {viewer.Bytes(summary['reserved_bytes'])}" in stats, stats
    assert f"total_allocated: {viewer.Bytes(summary['lasting_bytes'])}" in stats, stats
    assert sum(s["total_size"] for s in snapshot["segments"]) == summary["reserved_bytes"]
    assert sum(s["requested_size"] for s in snapshot["segments"]) == summary["lasting_bytes"]
    assert "<html" in viewer.trace_plot(snapshot)
    assert "<html" in viewer.segment_plot(snapshot)
    print("\n".join(line for line in stats.splitlines() if line.startswith("total")))


if __name__ == "__main__":
    main(opens)
