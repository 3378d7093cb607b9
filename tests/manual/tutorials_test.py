"""Runs the code of the README and the tutorials. Usage: tutorials_test.py CASE BUILD"""

import contextlib
import io
import json
import os
import re
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import main, require_gpu, require_packages, run, skip, succeed

ROOT = Path(__file__).resolve().parents[2]
TUTORIAL = ROOT / "samples/tutorial"
README = ROOT / "samples/pytorch/readme.py"


def side_by_side(*commands):
    """The status and the output of each. Most of their time goes into starting."""
    with ThreadPoolExecutor(len(commands)) as pool:
        return list(pool.map(lambda command: run(*command), commands))


def number(pattern, outcome):
    status, output = outcome
    found = re.search(pattern, output)
    assert status == 0 and found and "warning" not in output.lower(), output
    return float(found[1])


def last_loss(outcome):
    return number(r"last loss ([\d.]+)", outcome)


def assert_refused(outcome, *hazards):
    """Each hazard is a rule, and a part of the line that the report names for it."""
    status, output = outcome
    places = re.findall(r"error\[([a-z-]+)\].*\n +--> (?:.*/)?([\w.]+):(\d+)", output)
    found = [
        (rule, (TUTORIAL / file).read_text().splitlines()[int(line) - 1])
        for rule, file, line in places
    ]
    assert status == 1, output
    for rule, code in hazards:
        assert any(rule == name and code in line for name, line in found), (rule, code, output)


def cpp(build):
    require_gpu()
    programs = build / "bin"
    slow, checked, refused, recaptured, graph = side_by_side(
        [programs / "tutorial-slow"],
        [programs / "stepgraph-check", "--", programs / "tutorial-slow"],
        [programs / "tutorial-refused"],
        ["env", "STEPGRAPH_MODE=recapture", programs / "tutorial-refused"],
        [programs / "tutorial-graph"],
    )
    frozen = "frozen-value", "descend"
    assert_refused(checked, ("pageable-copy", "batches[i]"), frozen, ("host-sync", "&last_loss"))
    assert_refused(refused, frozen)
    assert last_loss(slow) == last_loss(recaptured) == last_loss(graph) < 0.01
    assert "step 50 is verified" in graph[1] and number(r"replays: (\d+)", graph) > 4990


def install(build, gpu_test):
    require_packages("torch", gpu_test=gpu_test)
    site = Path("site").resolve()
    succeed("cmake", "--install", build, "--component", "python", "--prefix", site)
    if not list(site.rglob("stepgraph-core-*")):
        skip("stepgraph.Step was not built", gpu_test)
    os.environ.update(PYTHONPATH=str(site), OMP_NUM_THREADS="1")
    sys.path.insert(0, str(site))


def judge_pytorch(readme, slow, refused, graph):
    assert number(r"loss ([\d.]+)", readme) < 0.01
    assert number(r"(\d+) graph replays", readme) == 196
    assert_refused(refused, ("frozen-value", "noise *"), ("host-sync", "loss.item()"))
    # The Step's AdamW is fused, and so rounds in another way.
    assert abs(last_loss(graph) - last_loss(slow)) < 0.02 * last_loss(slow)
    assert "step 50 is verified" in graph[1] and number(r"(\d+) were replays", graph) == 596


def pytorch(build):
    require_gpu()
    install(build, gpu_test=True)
    scripts = [README, *(TUTORIAL / f"{stage}.py" for stage in ("slow", "refused", "graph"))]
    check = [sys.executable, "-m", "stepgraph"]
    *outcomes, checked_slow, checked_readme = side_by_side(
        *([sys.executable, script] for script in scripts),
        [*check, "--", sys.executable, TUTORIAL / "slow.py"],
        [*check, "--format=json", "--output=report.json", "--", sys.executable, README],
    )
    judge_pytorch(*outcomes)
    assert_refused(checked_slow, ("frozen-value", "noise *"), ("host-sync", "loss.item()"))
    assert number(r"(\d+) graph replays", checked_readme) == 196
    findings = json.loads(Path("report.json").read_text())["findings"]
    assert not [finding for finding in findings if finding["level"] == "error"], findings


def pytorch_on_cpu(build):
    """With tests/python/tape.py for a device, on copies of the scripts that name the CPU."""
    install(build, gpu_test=False)
    sys.path[:0] = [os.getcwd(), str(ROOT / "tests/python")]
    import tape

    import stepgraph

    edits = {".cuda()": "", '"cuda"': '"cpu"', "torch.cuda.synchronize()": ""}
    edits["Value()"] = 'Value(device="cpu")'
    for script in [README, *TUTORIAL.glob("*.py")]:
        text = script.read_text()
        for old, new in edits.items():
            text = text.replace(old, new)
        Path(script.name).write_text(text)

    def outcome(name):
        sys.modules.pop("denoiser", None)  # Each stage starts from a new model.
        with tape.installed(), contextlib.redirect_stdout(io.StringIO()) as output:
            try:
                runpy.run_path(str(Path(f"{name}.py").resolve()))
            except stepgraph.HazardError as error:
                return 1, str(error)
        return 0, output.getvalue()

    outcomes = [outcome(name) for name in ("readme", "slow", "refused", "graph")]
    print(*(output for _, output in outcomes), sep="\n")
    judge_pytorch(*outcomes)


if __name__ == "__main__":
    main(cpp, pytorch, pytorch_on_cpu)
