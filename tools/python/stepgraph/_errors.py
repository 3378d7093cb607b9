"""The exceptions of stepgraph.Step."""

from collections.abc import Sequence
from dataclasses import dataclass


class Error(RuntimeError):
    """The base of them all."""


class UsageError(Error):
    """A call broke one of the Step's contracts."""


class RankError(Error):
    """Another rank has failed, has ended, or is doing something else."""


@dataclass(frozen=True)
class Hazard:
    """One way in which a replay would differ from calling the function."""

    rule: str
    message: str
    help: str
    file: str = ""
    line: int = 0


class HazardError(Error):
    """The step was refused. The message is the whole report."""

    def __init__(self, report: str, hazards: Sequence[Hazard] = ()) -> None:
        super().__init__(report)
        self.hazards = list(hazards)


class DriftError(HazardError):
    """The function no longer does what its graph does. Calls after `last_verified` may be wrong."""

    def __init__(self, report: str, hazards: Sequence[Hazard] = (), last_verified: int = 0) -> None:
        super().__init__(report, hazards)
        self.last_verified = last_verified


class VerifyError(HazardError):
    """`Step.verify` found that `tensor` differs between a replay and an eager run."""

    def __init__(self, report: str, hazards: Sequence[Hazard] = (), tensor: str = "") -> None:
        super().__init__(report, hazards)
        self.tensor = tensor
