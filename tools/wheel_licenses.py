"""Gathers the licences of what a wheel carries. Usage: wheel_licenses.py OUTPUT HOST TOOLKIT

HOST and TOOLKIT are the conda environments that tools/build-wheels.sh makes.
"""

import json
import shutil
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

SHARED = ("bzip2", "elfutils", "liblzma", "zstd")
COMPILED_IN = ("cli11", "cuda-cccl_linux-64", "fmt", "libstdcxx-devel_linux-64", "nlohmann_json")

PREFACE = """\
This wheel carries the software below, as conda-forge built it. The shared libraries are in
stepgraph/lib/stepgraph/ and stepgraph.libs/. Only their names and search paths were changed, and
they may be replaced. Each one's folder here has its recipe, which says where its source is.

"""


def installed(*environments: Path) -> dict[str, Any]:
    files = (file for folder in environments for file in folder.glob("conda-meta/*.json"))
    return {record["name"]: record for record in (json.loads(file.read_text()) for file in files)}


def main(output: Path, host: Path, toolkit: Path) -> None:
    packages = installed(toolkit, host)
    notice = PREFACE
    for name in (*SHARED, *COMPILED_IN):
        package = packages[name]
        info = Path(package["extracted_package_dir"]) / "info"
        # GCC installs its licence, where the others keep theirs with the package's description.
        is_gcc = name.startswith("libstdcxx")
        shutil.copytree(host / "share/licenses/gcc" if is_gcc else info / "licenses", output / name)
        use = "compiled in"
        if name in SHARED:
            use = "shared library"
            shutil.copytree(info / "recipe", output / name / "recipe")
        notice += f"{name} {package['version']} ({package['license']}): {use}\n"

    # The LGPL adds to the GPL, whose text elfutils' package leaves out and readline's has.
    readline = Path(packages["readline"]["extracted_package_dir"])
    shutil.copy(readline / "info/licenses/COPYING", output / "elfutils/COPYING-GPLV3")

    nanobind = metadata.distribution("nanobind")
    (output / "nanobind").mkdir()
    for file in nanobind.files or ():
        if file.name == "LICENSE":
            (output / "nanobind/LICENSE").write_text(file.read_text())
        elif file.name == "robin_map.h":  # Its licence is the header's first comment.
            (output / "nanobind/LICENSE-robin-map").write_text(file.read_text().partition("*/")[0])
    notice += f"nanobind {nanobind.version} (BSD-3-Clause AND MIT), from PyPI: compiled in\n"
    (output / "NOTICE").write_text(notice)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
