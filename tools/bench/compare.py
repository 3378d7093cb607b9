#!/usr/bin/env python3
"""Times stepgraph-bench, the trainer's presets in every mode, and a PyTorch peer, in one run.

It prints the table of docs/performance.md, and can draw its chart.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from html import escape
from pathlib import Path
from typing import Any

STEPS = {"tiny": 1000, "small": 400, "gpt2": 140}
MODES = {"eager": "eager", "plain-graph": "hand-captured", "graph": "stepgraph"}
COLOURS = {
    "eager": "#9e9e9e",
    "PyTorch": "#d9730d",
    "hand-captured": "#5b8db8",
    "stepgraph": "#2e7d32",
    "early starts": "#81c784",
}

# Microseconds for a step, by workload and contender: several runs, or least, median and most.
Times = dict[str, dict[str, list[float]]]


def output_of(*command: object) -> str:
    return subprocess.run(
        [*map(str, command)], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def time_kernels(programs: Path, sizes: str, times: Times, notes: list[str]) -> None:
    for line in output_of(programs / "stepgraph-bench", "--json", "--kernels", sizes).splitlines():
        row = json.loads(line)
        shape = "a chain" if row["tensors"] == 1 else f"{row['tensors']} branches"
        name = f"{row['kernels']:,} kernels, {shape}"
        times[name][row["contender"]] = [row["least_us"], row["median_us"], row["most_us"]]
        if row["contender"] in ("hand-captured", "stepgraph"):
            notes.append(f"{name}: {row['contender']} captures in {row['capture_s']:.3f} s")


def train(programs: Path, preset: str, mode: str) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile() as summary:
        flags = [f"--preset={preset}", f"--mode={mode}", f"--steps={STEPS[preset]}"]
        flags += ["--val-every=0", "--val-batches=1", f"--summary={summary.name}"]
        output_of(programs / "stepgraph-train", *flags)
        return dict(json.loads(Path(summary.name).read_text()))


def time_preset(options: argparse.Namespace, preset: str, times: Times, notes: list[str]) -> None:
    runs = [train(options.programs, preset, mode) for _ in range(options.repeats) for mode in MODES]
    if len({run["weights_hash"] for run in runs}) > 1:
        sys.exit(f"{preset}: the modes' weights differ")
    for run in runs:
        times[preset].setdefault(MODES[run["mode"]], []).append(1e3 * run["ms_per_step"])
    reserved, live = runs[-1]["reserved_bytes"], runs[-1]["live_peak_bytes"]
    notes.append(
        f"{preset}: stepgraph reserves {reserved >> 20} MiB, {reserved / live:.3f} of its live "
        f"peak, and replays after {runs[-1]['first_replay_s']:.2f} s"
    )
    if options.peer:
        line = output_of(sys.executable, options.peer, preset, "compile+graph").splitlines()[-1]
        times[preset]["PyTorch"] = [1e3 * json.loads(line)["ms_per_step"]]
        notes.append(f"{preset}: the peer says {line}")


def cell(runs: list[float] | None) -> str:
    if not runs:
        return ""
    median = statistics.median(runs)
    spread = f" ±{(max(runs) - min(runs)) / 2 / median:.1%}" if len(runs) > 1 else ""
    return f"{median:,.{1 if median < 1000 else 0}f}{spread}"


def table(times: Times) -> str:
    rows = [["µs for a step", *COLOURS], ["---", *["--:"] * len(COLOURS)]]
    rows += [[name, *(cell(row.get(who)) for who in COLOURS)] for name, row in times.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(times: Times) -> str:
    """Speed relative to the hand-captured graph, for the presets and for 512 kernels."""
    speeds = {
        name: {
            who: statistics.median(row["hand-captured"]) / statistics.median(row[who])
            for who in COLOURS
            if who in row
        }
        for name, row in times.items()
        if name in STEPS or name.startswith("512 ")
    }
    scale = 400 / max((speed for row in speeds.values() for speed in row.values()), default=1)
    shapes = ['<text x="10" y="20" font-weight="bold">Speed, where hand-captured is 1</text>']
    y = 36
    for name, row in speeds.items():
        shapes.append(f'<text x="10" y="{y + 11}">{escape(name)}</text>')
        for who, speed in row.items():
            width = speed * scale
            shapes += [
                f'<rect x="170" y="{y}" width="{width:.0f}" height="13" fill="{COLOURS[who]}"/>',
                f'<text x="{176 + width:.0f}" y="{y + 11}">{speed:.2f} {who}</text>',
            ]
            y += 16
        y += 12
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y}" font-size="12" '
        'font-family="sans-serif">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder that holds stepgraph-bench")
    parser.add_argument("--kernels", default="16,512,10000,100000", help="its sizes")
    parser.add_argument("--presets", nargs="*", choices=STEPS, default=list(STEPS))
    parser.add_argument("--repeats", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument(
        "--peer",
        type=Path,
        nargs="?",
        const=Path(__file__).with_name("torch_peer.py"),
        help="also time torch_peer.py, or another script with its arguments and its ms_per_step",
    )
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # What is measured is still printed.
    times: Times = defaultdict(dict)
    notes: list[str] = []
    try:
        for preset in options.presets:
            time_preset(options, preset, times, notes)
        time_kernels(options.programs, options.kernels, times, notes)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")
    finally:
        if times:
            print(table(times), "", *notes, sep="\n")
    if options.chart:
        options.chart.write_text(chart(times))


if __name__ == "__main__":
    main()
