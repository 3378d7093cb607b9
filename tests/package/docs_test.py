"""Keeps the manual and the samples true. Usage: docs_test.py CASE"""

import difflib
import re
from pathlib import Path

from harness import main

ROOT = Path(__file__).resolve().parents[2]


def port():
    before, after = (
        (ROOT / "samples/port" / name).read_text().splitlines()
        for name in ("before.cu", "after.cu")
    )
    edits = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    changed = sum(max(i2 - i1, j2 - j1) for kind, i1, i2, j1, j2 in edits if kind != "equal")
    print(f"{changed} lines are changed or added")
    assert 0 < changed <= 10


def squeezed(text):
    return " ".join(text.split())


def check_links(page, text):
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), (page, target)


def check_reports(page, text):
    """A report that quotes a sample's line must still find it there. Returns how many do."""
    quotes = re.findall(r"--> (samples/\S+):(\d+).*\n +\| +(.*)", text)
    for file, line, code in quotes:
        assert (ROOT / file).read_text().splitlines()[int(line) - 1].strip() == code, (page, code)
    return len(quotes)


def check_readme():
    """It shows its two programs whole, and the quickstart builds each program that it runs."""
    text = (ROOT / "README.md").read_text()
    for language, sample in ("python", "pytorch/readme.py"), ("cpp", "readme.cu"):
        assert f"```{language}\n{(ROOT / 'samples' / sample).read_text()}```" in text, sample
    built = re.search(r"--target (.*)", (ROOT / "tools/quickstart.sh").read_text())[1].split()
    programs = set(re.findall(r"build/bin/([\w-]+)", text))
    assert programs and programs <= set(built), programs


def manual():
    """Each C++ or Python block is an excerpt of a sample, in which `...` stands for a gap."""
    sources = [
        path
        for path in (ROOT / "samples").rglob("*")
        if path.suffix in (".cu", ".cuh", ".cpp", ".py")
    ]
    code = [squeezed(path.read_text()) for path in sources]
    blocks = quotes = 0
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        text = page.read_text()
        for block in re.findall(r"```(?:cpp|python)\n(.*?)```", text, re.S):
            parts = [squeezed(part) for part in re.split(r"^ *\.\.\.$", block, flags=re.M)]
            assert any(all(part in source for part in parts) for source in code), (page, block)
            blocks += 1
        check_links(page, text)
        quotes += check_reports(page, text)
    assert blocks > 0 and quotes > 0
    check_readme()


if __name__ == "__main__":
    main(port, manual)
