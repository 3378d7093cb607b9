"""stepgraph-check's command line, without a GPU: cli_test.py CHECKER TRACES."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECKER, TRACES = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
FAULTY, CLEAN = (TRACES / f"triton_kernels.{form}.eager.trace" for form in ("faulty", "clean"))


def check(*arguments, text="", cwd=None):
    return subprocess.run(
        [CHECKER, *arguments],
        input=text,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
        cwd=cwd,
    )


def number(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def renamed(trace, old, new):
    """The trace with a name replaced by one as long, written by docs/trace-format.md alone."""
    data = trace.read_bytes().replace(old, new)
    end = next(len(data) - 2 - n for n in range(10, 0, -1) if data[-n - 2 : -n] == bytes([0, n]))
    checksum = seed = 0xCBF29CE484222325
    for byte in data[8:end]:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    closing = number(checksum ^ seed)
    return data[:end] + bytes([0, len(closing)]) + closing


class CommandLine(unittest.TestCase):
    def file(self, contents):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        path = Path(folder.name) / "file"
        path.write_bytes(contents)
        return path

    def assert_refused(self, done, message):
        self.assertEqual(done.returncode, 2)
        self.assertIn(message, done.stdout + done.stderr)

    def test_text_report(self):
        done = check("--trace", FAULTY)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stdout, r"^error\[frozen-value\]: .*\n  --> .*\.py:\d+ in step\(\)\n")
        self.assertIn("step: the NVTX range `step`\nseen: 8 eager steps", done.stdout)
        self.assertIn("not judged: freed-memory", done.stdout)
        self.assertEqual(check("--trace", CLEAN).returncode, 0)

    def test_json_report_merges_traces(self):
        def finding(*traces):
            report = json.loads(check("--format", "json", "--trace", *traces).stdout)
            self.assertEqual((report["version"], len(report["findings"])), (1, 1))
            return report["findings"][0]

        one = finding(FAULTY)
        self.assertEqual((one["rule"], one["level"], one["ranks"]), ("frozen-value", "error", [0]))
        self.assertEqual([f["function"] for f in one["stack"][-2:]], ["step", "<module>"])
        self.assertEqual(finding(FAULTY, CLEAN, FAULTY)["count"], 2 * one["count"])

    def test_sarif_report(self):
        output = self.file(b"old contents")
        check("--format", "sarif", "--output", output, "--trace", FAULTY)
        report = json.loads(output.read_text())
        run = report["runs"][0]
        result = run["results"][0]
        self.assertEqual(report["version"], "2.1.0")
        self.assertEqual(run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"], "frozen-value")
        place = result["locations"][0]["physicalLocation"]
        self.assertTrue(place["artifactLocation"]["uri"].endswith("/triton_kernels.py"))
        self.assertGreater(place["region"]["startLine"], 0)
        self.assertRegex(result["partialFingerprints"]["primaryLocationLineHash"], r"^\w+:1$")
        for rule in run["tool"]["driver"]["rules"]:
            for member in ("shortDescription", "fullDescription", "help"):
                self.assertGreater(len(rule[member]["text"]), 20)
            self.assertLessEqual(len(rule["fullDescription"]["text"]), 1024)

    def test_sarif_paths_start_at_the_repository(self):
        report = json.loads(check("--format", "json", "--trace", FAULTY).stdout)
        path = report["findings"][0]["location"]["file"].encode()
        root = self.file(b"").parent
        (root / ".git").mkdir()
        (root / "src").mkdir()
        name = b"k" * (len(path) - 3) + b".py"
        trace = self.file(renamed(FAULTY, path, name))
        run = json.loads(check("--format", "sarif", "--trace", trace, cwd=root / "src").stdout)
        place = run["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
        self.assertEqual(place["artifactLocation"]["uri"], f"src/{name.decode()}")

    def test_names_stay_text(self):
        trace = self.file(renamed(FAULTY, b"triton_kernels", b'\x1b[2J\n"\xff {0}[a]'))
        self.assertIn(r'\x1b[2J\x0a"\xff {0}[a].py', check("--trace", trace).stdout)
        report = json.loads(check("--format", "json", "--trace", trace).stdout)
        self.assertIn('\x1b[2J\n"\ufffd {0}', report["findings"][0]["location"]["file"])
        self.assertIn("%1B%5B2J%0A%22%FF%20", check("--format", "sarif", "--trace", trace).stdout)

    def test_suppressions(self):
        def with_entries(entries):
            return check("--suppress", self.file(entries), "--trace", FAULTY)

        done = with_entries(b"version 1\nfrozen-value triton_*.py  # why\nhost-sync other.py:3\n")
        self.assertEqual(done.returncode, 0)
        self.assertRegex(done.stdout, r"stale suppression: .*:3: host-sync other.py:3\n")
        self.assertIn("1 suppressed", done.stdout)
        self.assertEqual(with_entries(b"* function:step").returncode, 0)
        self.assertEqual(with_entries(b"frozen-value triton_kernels.py:1").returncode, 1)
        self.assert_refused(with_entries(b"\nfrozen a.py"), ":2: there is no rule `frozen`")
        self.assert_refused(with_entries(b"host-sync a.py:x"), "not a line number")
        self.assert_refused(with_entries(b"host-sync"), "expected FILE")
        self.assert_refused(with_entries(b"version 2"), "reads version 1")
        place = re.search(r"--> (.*)", check("--trace", FAULTY).stdout)[1]
        self.assertEqual(with_entries(f"# why\rfrozen-value {place}\r".encode()).returncode, 0)
        saved = "Version 1 \r\n\r\n  Frozen-Value\tFunction: step \r\n"
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
            self.assertEqual(with_entries(saved.encode(encoding)).returncode, 0)
        self.assert_refused(with_entries(b" " * (2**20 + 1)), "at most 1 MiB")

    def test_every_rule_is_explained_by_the_manual(self):
        listed = check("--explain", "nothing")
        self.assert_refused(listed, "there is no rule `nothing`")
        rules = re.findall(r"[a-z-]+", listed.stderr.partition("are:")[2])
        self.assertEqual(len(rules), 17)
        manual = (Path(__file__).parents[2] / "docs/rules.md").read_text()
        for rule in rules:
            text = check("--explain", rule).stdout
            self.assertIn(f"## {text}", manual)
            self.assertIn("Fix:", text)

    def test_rank_lists(self):
        self.assertEqual(check("--ranks", " 3, 0\r", "--trace", FAULTY).returncode, 1)
        self.assertEqual(check("--ranks", "0", "--ranks", "3", "--trace", FAULTY).returncode, 1)
        self.assertEqual(check("--ranks", "3", "--trace", FAULTY).returncode, 2)
        self.assert_refused(check("--ranks", "0,x", "--trace", FAULTY), "'x' is not a rank")

    def test_misuse(self):
        self.assert_refused(check(), "give one of")
        self.assert_refused(check("python3", "train.py"), "Put `--` before")
        self.assert_refused(check("--format", "xml", "--", "true"), "xml")
        self.assert_refused(check("--max-steps", "-1", "--", "true"), "--max-steps")
        self.assert_refused(check("--trace", TRACES / "absent"), "cannot read")
        self.assert_refused(check("--trace", __file__), "is not a stepgraph trace")
        self.assert_refused(check("--trace", self.file(FAULTY.read_bytes()[:999])), "cut short")
        self.assert_refused(check("--suppress", TRACES / "absent", "--", "true"), "cannot read")
        self.assert_refused(check("--output", TRACES / "absent/x", "--", "true"), "cannot write")
        trace = self.file(FAULTY.read_bytes())
        self.assert_refused(check("--trace", trace, "--output", trace), "would replace")
        self.assert_refused(check("--record", trace, "--output", trace, "--", "true"), "replace")
        self.assertEqual(Path(trace).read_bytes(), FAULTY.read_bytes())
        self.assertEqual([check(flag).returncode for flag in ("--help", "--version")], [0, 0])

    def test_a_program_without_cuda_never_passes(self):
        done = check("--", "sh", "-c", "cat; exit 3", text="passed through\n")
        if "the injection library was not found" in done.stderr:  # A build of host code only.
            self.assert_refused(done, "lib/libstepgraph-inject.so")
            return
        self.assertTrue(done.stdout.startswith("passed through\n"))
        self.assert_refused(done, "the program exited with status 3")
        self.assert_refused(check("--", "true"), "nothing was checked")
        self.assert_refused(check("--", TRACES / "absent"), "cannot run")


unittest.main(argv=sys.argv[:1])
