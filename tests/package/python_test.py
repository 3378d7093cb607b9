"""Tests the Python package. Usage: python_test.py CASE BUILD

It is taken from the build, or from the wheel that STEPGRAPH_WHEEL names.
"""

import json
import os
import re
import sys
import types
from pathlib import Path

from harness import main, require_gpu, require_packages, run, succeed

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def install(build):
    """Returns the command that starts the package's checker."""
    site = Path("site é").resolve()
    os.environ["PYTHONPATH"] = str(site)
    sys.path.insert(0, str(site))
    if wheel := os.environ.get("STEPGRAPH_WHEEL"):
        succeed(sys.executable, "-m", "pip", "install", "--no-index", "--target", site, wheel)
        return [site / "bin/stepgraph-check"]
    succeed("cmake", "--install", build, "--component", "python", "--prefix", site)
    return [sys.executable, "-m", "stepgraph"]


def resolver(build):
    assert "host-sync" in succeed(*install(build), "--explain", "host-sync")
    import stepgraph

    def resolve(cuda):
        version = types.SimpleNamespace(cuda=cuda)
        sys.modules["torch"] = types.SimpleNamespace(version=version, __version__="2.11")
        try:
            return stepgraph.native_library().name
        except RuntimeError as error:
            return str(error)

    built = next(Path("site é").rglob("libstepgraph-torch-*")).name
    assert resolve(re.search(r"cu(\d+)", built)[1] + ".1") == built
    assert "needs libstepgraph-torch-cu11.so" in resolve("11.8") and built in resolve("11.8")
    assert "needs PyTorch for CUDA" in resolve(None)


def pip(_build):
    succeed(sys.executable, "-m", "venv", "venv")
    commit = succeed("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    succeed("venv/bin/pip", "install", f"git+{ROOT.as_uri()}@{commit}#subdirectory=tools/python")
    assert "host-sync" in succeed("venv/bin/stepgraph-check", "--explain", "host-sync")
    status, output = run("venv/bin/stepgraph-check", "--", "true")
    assert status == 2 and "injection library" not in output, output
    assert list(Path("venv").rglob("libstepgraph-torch-cu*.so"))


def regions(build):
    require_gpu()
    require_packages("torch", gpu_test=True)
    install(build)
    print(succeed(sys.executable, HERE / "regions.py"))


def shared_state(build):
    require_gpu()
    require_packages("torch", gpu_test=True)
    install(build)
    for case in ("first_product", "first_graph", "first_generator", "growth"):
        succeed(sys.executable, HERE / "shared_state.py", case)


def sample(build):
    require_gpu()
    require_packages("torch", gpu_test=True)
    checker = install(build)

    def check(name):
        script = ROOT / "samples/pytorch" / name
        flags = ["--format=json", "--output=report.json"]
        status, output = run(*checker, *flags, "--", sys.executable, script)
        findings = json.loads(Path("report.json").read_text())["findings"]
        errors = [finding for finding in findings if finding["level"] == "error"]
        assert all(error["location"]["file"] == str(script) for error in errors), errors
        assert status == (1 if errors else 0), output
        lines = script.read_text().splitlines()
        found = {(error["rule"], lines[error["location"]["line"] - 1].strip()) for error in errors}
        print(name, found, output)
        return found, float(re.search(r"last loss: (.*)", output)[1])

    hazards, loss = check("before.py")
    assert hazards == {
        ("pageable-copy", 'inputs = data[step].to("cuda", non_blocking=True)'),
        ("frozen-value", "optimizer.step()"),
        ("host-sync", "losses.append(loss.item())"),
    }
    hazards, graph_loss = check("after.py")
    # The rate is a double in the one, and a float in the other.
    assert not hazards and abs(graph_loss - loss) <= 1e-3 * loss


if __name__ == "__main__":
    main(resolver, pip, regions, shared_state, sample)
