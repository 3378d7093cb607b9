"""Tests the Python package. Usage: python_test.py CASE BUILD

It is taken from the build, or from the wheel that STEPGRAPH_WHEEL names.
"""

import json
import os
import re
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import main, require_gpu, require_packages, run, skip, succeed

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

    stepgraph._floors._driver_version = lambda: None  # This machine's may suit only one CUDA.

    def resolve(cuda):
        version = types.SimpleNamespace(cuda=cuda)
        sys.modules["torch"] = types.SimpleNamespace(version=version, __version__="2.11")
        try:
            return stepgraph.native_library().name
        except RuntimeError as error:
            return str(error)

    built = next(Path("site é").rglob("libstepgraph-torch-*")).name
    assert resolve(re.search(r"cu(\d+)", built)[1] + ".8") == built
    other = "13" if "cu12" in built else "12"
    assert f"needs libstepgraph-torch-cu{other}.so" in resolve(f"{other}.8")
    assert built in resolve(f"{other}.8")
    assert "CUDA 12.6 or later" in resolve("11.8")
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


def memory_saver(build):
    require_gpu()
    require_packages("torch", gpu_test=True)
    install(build)
    print(succeed(sys.executable, HERE / "memory_saver.py"))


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

    def check(script):
        flags = ["--format=json", "--output=report.json"]
        status, output = run(*checker, *flags, "--", sys.executable, script)
        findings = json.loads(Path("report.json").read_text())["findings"]
        errors = [finding for finding in findings if finding["level"] == "error"]
        assert all(error["location"]["file"] == str(script) for error in errors), errors
        assert status == (1 if errors else 0), output
        lines = script.read_text().splitlines()
        found = {(error["rule"], lines[error["location"]["line"] - 1].strip()) for error in errors}
        print(script, found, output)
        return found, float(re.search(r"last loss: (.*)", output)[1])

    hazards, loss = check(ROOT / "samples/pytorch/before.py")
    assert hazards == {
        ("pageable-copy", 'inputs = data[step].to("cuda", non_blocking=True)'),
        ("frozen-value", "optimizer.step()"),
        ("host-sync", "losses.append(loss.item())"),
    }
    hazards, graph_loss = check(HERE / "hand_captured.py")
    # The rate is a double in the one, and a float in the other.
    assert not hazards and abs(graph_loss - loss) <= 1e-3 * loss
    assert not check(ROOT / "samples/pytorch/after.py")[0]
    output = succeed(sys.executable, ROOT / "samples/pytorch/after.py")
    assert "56 were replays" in output
    assert abs(float(re.search(r"last loss: (.*)", output)[1]) - loss) <= 1e-3 * loss


def step_samples(build):
    require_gpu()
    require_packages("torch", "transformers", "peft", gpu_test=True)
    install(build)
    output = succeed(sys.executable, ROOT / "samples/pytorch/lora.py")
    losses = [float(loss) for loss in re.findall(r"'loss': '?([\d.]+)", output)]
    assert losses[-1] < losses[0] and int(re.search(r"(\d+) were replays", output)[1]) > 100
    output = succeed(sys.executable, ROOT / "samples/pytorch/off_policy.py")
    assert float(re.search(r"distance left: (.*)", output)[1]) < 0.4  # With no move, 0.77.
    assert int(re.search(r"(\d+) were replays", output)[1]) > 570


def run_pytest(build, device, files, launchers=((),)):
    """A case that was skipped makes the whole a skip, unless it is one for a GPU."""
    is_gpu = device == "cuda"
    require_packages("torch", "pytest", gpu_test=is_gpu)
    install(build)
    if not list(Path("site é").rglob("stepgraph-core-*")):
        skip("stepgraph.Step was not built", is_gpu)
    os.environ["STEPGRAPH_TEST_DEVICE"] = device
    command = [sys.executable, "-m", "pytest", "-m", "" if is_gpu else "not cuda", *files]
    with ThreadPoolExecutor() as pool:
        output = "".join(pool.map(lambda launcher: succeed(*launcher, *command), launchers))
    print(output)
    if re.search(r"\d+ skipped", output):
        skip("a package is missing", is_gpu)


def step_on_cpu(build, *files):
    os.environ["OMP_NUM_THREADS"] = "1"
    run_pytest(build, "cpu", files)


def step_on_gpu(build, *files):
    require_gpu()
    run_pytest(build, "cuda", files)


def two_ranks():
    """NCCL lets ranks share a GPU only if it takes them for different hosts."""
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    os.environ.update(STEPGRAPH_TEST_STORE=Path("store").resolve().as_uri(), OMP_NUM_THREADS="1")
    return [
        ["env", f"RANK={rank}", f"NCCL_HOSTID=rank{rank}", "timeout", "500"] for rank in range(2)
    ]


def ranks_on_cpu(build, file):
    run_pytest(build, "cpu", ["--exitfirst", file], two_ranks())


def ranks_on_gpu(build, file):
    require_gpu()
    run_pytest(build, "cuda", ["--exitfirst", file], two_ranks())


if __name__ == "__main__":
    steps = step_samples, step_on_cpu, step_on_gpu, ranks_on_cpu, ranks_on_gpu
    main(resolver, pip, memory_saver, regions, shared_state, sample, *steps)
