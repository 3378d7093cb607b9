"""What the checker reads from a Python program, on programs that are written here."""

import runpy
import sys
import tempfile
import unittest
from pathlib import Path

OBSERVER = Path(__file__).resolve().parents[2] / "tools/check/inject/observer.py"
PRELUDE = """
def capturing():
    return bool(ask_if_capturing())


def is_tracing():
    answer = False
    answer |= capturing()
    return answer
"""


class Observer(unittest.TestCase):
    def run_program(self, source, **names):
        """Returns the events, and the numbers of the lines that end in `# skipped`."""
        events = []
        observer = runpy.run_path(OBSERVER, {"add_event": lambda *event: events.append(event)})
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        path = Path(folder.name, "torch/optim/optimizer.py")
        path.parent.mkdir(parents=True)
        path.write_text(source)
        runpy.run_path(str(path), {name: observer[value] for name, value in names.items()})
        return events, {n for n, text in enumerate(source.splitlines(), 1) if "# skipped" in text}

    def assert_governs_marked_lines(self, body):
        source = f"{PRELUDE}\ndef step():\n{body}\nloss = step()\nif loss:\n    pass\n"
        events, marked = self.run_program(source, ask_if_capturing="record_guards")
        lines = {n for _, _, ends, _ in events for n in range(ends >> 32, ends % 2**32 + 1)}
        self.assertEqual(lines, marked)

    def test_a_question_governs_its_branches(self):
        self.assert_governs_marked_lines("""
    if not capturing():
        read = 1  # skipped
    read = 2""")

    def test_an_early_return_governs_the_rest(self):
        self.assert_governs_marked_lines("""
    read = 1
    if is_tracing():
        return None
    return read  # skipped""")

    def test_an_answer_is_followed_through_names(self):
        self.assert_governs_marked_lines("""
    is_eager = not capturing()
    read = 1
    skip = is_eager and read  # skipped
    return 1 + read""")

    def test_a_refusal_governs_nothing_after_it(self):
        self.assert_governs_marked_lines("""
    if capturing():
        raise RuntimeError
    return 1""")

    def test_only_what_a_capture_skips_is_governed(self):
        self.assert_governs_marked_lines("""
    if not capturing() and step is None:  # skipped
        return 0  # skipped
    return 1""")
        self.assert_governs_marked_lines("""
    if capturing() or len(""):  # skipped
        read = 1
    return 1""")

    def test_an_optimizer_is_described(self):
        source = """
class Adam:
    param_groups = [{"params": (), "lr": 0.5, "betas": (0.9, 0.99), "capturable": False}]
def wrapper(self):
    begin()
def train(optimizer):
    for _ in range(1):
        wrapper(optimizer)
optimizer = Adam()
train(optimizer)
settings()
optimizer.param_groups[0]["lr"] = 0.25
settings()
"""
        events, _ = self.run_program(
            source, begin="begin_optimizer_step", settings="record_settings"
        )
        (_, first, _, loops, flags), (_, second, _) = events
        self.assertEqual((first, flags), ("Adam 0.lr=0.5 0.betas=0.9,0.99", 256))
        self.assertEqual(second, "Adam 0.lr=0.25 0.betas=0.9,0.99")
        frame, depth = sys._getframe(), 0
        while frame := frame.f_back:
            depth += 1
        self.assertGreater(loops.bit_length(), depth + 2)  # The innermost loop is the program's.


unittest.main()
