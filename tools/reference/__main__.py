"""Writes docs/reference/. Run it from the repository's root. It needs doxygen, and no build."""

import argparse
import shutil
import sys
from pathlib import Path

from .headers import read_headers
from .package import read_package
from .page import render, undocumented

ROOT = Path(__file__).resolve().parents[2]
COMMAND = "python3 -m tools.reference"

CPP = f"""# C++ reference

Every public name in [the headers](../../include/stepgraph), all in the namespace `stepgraph`.
`<stepgraph/stepgraph.hpp>` includes all but `peers.hpp`, `ranks.hpp`, `world.hpp` and `random.cuh`.
Names in `detail` are not public: where one is a parameter's type, pass what the text describes.
Start with the [guide](../api.md), and look words up in the [glossary](../glossary.md).

`{COMMAND}` writes this page from the headers' comments, so edit those.
"""

PYTHON = f"""# Python reference

Every public name of [the package](../../tools/python/stepgraph). Start with the
[guide](../python.md), and look words up in the [glossary](../glossary.md).

`{COMMAND}` writes this page from the package's docstrings, so edit those.
"""


def main() -> int:
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a page is stale; write none")
    only_checks = parser.parse_args().check
    if not shutil.which("doxygen"):
        parser.error("doxygen is missing; `tools/install-packages.sh doxygen` installs it")

    problems = []
    for name, introduction, language, sections in (
        ("cpp.md", CPP, "c++", read_headers(ROOT / "include/stepgraph")),
        ("python.md", PYTHON, "py", read_package(ROOT / "tools/python/stepgraph")),
    ):
        problems += [
            f"{item.path.relative_to(ROOT)}:{item.line}: `{item.name}` has no documentation"
            for section in sections
            for item in undocumented(section.items)
        ]
        page, text = ROOT / "docs/reference" / name, render(introduction, sections, language)
        if page.exists() and page.read_text(encoding="utf-8") == text:
            continue
        if only_checks:
            problems.append(f"{page.relative_to(ROOT)} is stale; run `{COMMAND}`")
        else:
            page.write_text(text, encoding="utf-8")
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
