#!/usr/bin/env python3
"""Checks that includes go one way between the layers, and that host layers stay free of CUDA."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

HOST_LAYERS = ["trace", "rules", "plan", "ledger"]
LAYERS = [*HOST_LAYERS, "cuda", "memory", "record", "tensor", "step", "ranks"]
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')
TOOLKIT = re.compile(r"(cuda|cupti|cublas|nccl|nvtx)\w*\.h$|(cub|thrust|nvtx3)/")


def offence(path: Path, header: str) -> str | None:
    """Why the file at `path`, from the root, may not include `header`."""
    used = header.lstrip("./").rpartition("/")[0].partition("/")[0]
    if path.parts[0] != "src":
        if header.startswith("cuda/") and "." not in header:
            return None  # The toolkit's own, such as <cuda/atomic>.
        return "only public headers may be used here" if used in [*LAYERS, "src"] else None
    layer = path.parts[1]
    if layer not in LAYERS:
        return f"{layer} is not a known layer"
    if used in LAYERS and LAYERS.index(used) > LAYERS.index(layer):
        return f"{layer} may not use the later layer {used}"
    if layer in HOST_LAYERS and TOOLKIT.match(header):
        return f"{layer} is a host layer"
    if header == "nccl.h" and layer != "ranks":
        return "only ranks may use NCCL"
    return None


def problems(root: Path) -> Iterator[str]:
    for folder in ("include", "samples", "src"):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix not in (".cpp", ".hpp", ".cu", ".cuh"):
                continue
            for number, line in enumerate(path.read_text().splitlines(), 1):
                match = INCLUDE.match(line)
                if match and (reason := offence(path.relative_to(root), match[1])):
                    yield f"{path}:{number}: {match[1]}: {reason}"


if __name__ == "__main__":
    found = list(problems(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent))
    sys.exit("\n".join(found) or 0)
