"""Hazards with their call stacks, and their report."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

from .._errors import Hazard
from .._native import core

Frames = tuple[tuple[str, int, str], ...]
"""File, line and function, innermost first."""

PACKAGE = str(Path(__file__).parent.parent) + os.sep
TORCH = str(Path(torch.__file__).parent) + os.sep
# What lies between an operator's caller and a dispatch mode.
_PLUMBING = (PACKAGE, TORCH + "_ops.py", TORCH + "_compile.py", TORCH + "_dynamo")


class Finding(NamedTuple):
    rule: str
    message: str
    consequence: str
    help: str
    frames: Frames = ()


class Refusal(BaseException):
    """Leaves the body at a hazard. It is no Exception, so that the body does not catch it."""

    def __init__(self, *findings: Finding) -> None:
        self.findings = list(findings)


def frames_of(frame: FrameType | None) -> Frames:
    frames = []
    while frame is not None:
        frames.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    return tuple(frames)


def here() -> Frames:
    return frames_of(sys._getframe(1))


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def site_of(frames: Frames) -> tuple[str, int, str]:
    """The innermost frame that is neither stepgraph's nor PyTorch's."""
    outside = (frame for frame in frames if not frame[0].startswith((PACKAGE, TORCH)))
    return next(outside, ("<none>", 0, ""))


@cache
def is_users_file(file: str) -> bool:
    is_known = file.startswith((PACKAGE, TORCH))
    return not is_known and bool(core().user_frames([(_text(file), 0, "")]))


def is_users(frames: Frames) -> bool:
    return is_users_file(site_of(frames)[0])


def describe(headline: str, findings: Iterable[Finding]) -> tuple[str, list[Hazard]]:
    """The report and the hazards for an error, with one entry for each cause."""
    shown, hazards = [], []
    for rule, message, consequence, fix, all_frames in findings:
        frames = [
            (_text(file), line, name)
            for file, line, name in all_frames
            if not file.startswith(_PLUMBING)
        ]
        users = core().user_frames(frames)
        file, line, _ = frames[users[0] if users else 0] if frames else ("", 0, "")
        hazard = Hazard(rule, _text(message), fix, file, line)
        if hazard in hazards:
            continue
        if users and users[0] > 0:
            consequence += "; inside {}:{} in {}()".format(*frames[0])
        hazards.append(hazard)
        shown.append((rule, hazard.message, _text(consequence), _text(fix), frames))
    return f"{headline}\n\n{core().render(shown)}".rstrip(), hazards
