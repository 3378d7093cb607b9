"""The exceptions of stepgraph.Step."""

from collections.abc import Sequence
from dataclasses import dataclass


class Error(RuntimeError):
    """The base of the errors that a Step raises. The function's own exceptions are not wrapped."""


class UsageError(Error):
    """A wrong option, or a call that the Step cannot take now, such as one from inside itself."""


class RankError(Error):
    """Another rank has failed, has ended, or is doing something else."""


@dataclass(frozen=True)
class Hazard:
    """One way in which a replay would differ from calling the function."""

    rule: str
    """An id from docs/rules.md."""
    message: str
    """What is wrong, without the location or the fix."""
    help: str
    """How to fix it. It may be empty."""
    file: str = ""
    """The program's own `file` and `line`; empty and 0 where they are not known."""
    line: int = 0


class HazardError(Error):
    """The step was refused. The call has had no effect, and the function can be called eagerly.

    The message is the whole report, and `hazards` has its findings as a list of `Hazard`.
    """

    def __init__(self, report: str, hazards: Sequence[Hazard] = ()) -> None:
        super().__init__(report)
        self.hazards = list(hazards)


class DriftError(HazardError):
    """The function no longer does what its graph does. Calls after `last_verified` may be wrong.

    Either an audit found a change that no guard saw, or a function marked with `eager` changed a
    value that the rest of the step reads. In the second case the call stopped halfway, and the Step
    needs `reset()`.
    """

    def __init__(self, report: str, hazards: Sequence[Hazard] = (), last_verified: int = 0) -> None:
        super().__init__(report, hazards)
        self.last_verified = last_verified


class VerifyError(HazardError):
    """`Step.verify` found that `tensor` differs between a replay and an eager run.

    The call has had no effect.
    """

    def __init__(self, report: str, hazards: Sequence[Hazard] = (), tensor: str = "") -> None:
        super().__init__(report, hazards)
        self.tensor = tensor
