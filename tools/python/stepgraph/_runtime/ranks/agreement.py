"""Keeps a Step in step with its counterparts on the other ranks."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist

from ..._errors import RankError
from ..findings import Finding, Refusal
from .groups import channel_of


def _outcome(error: BaseException | None) -> Any:
    if isinstance(error, Refusal):
        return {"findings": error.findings}
    return {} if error is None else {"error": f"{type(error).__name__}: {error}"}


def _from_rank(rank: int, plain: list[Any]) -> Finding:
    rule, message, consequence, fix, frames = plain
    return Finding(rule, f"on rank {rank}, {message}", consequence, fix, tuple(map(tuple, frames)))


class Ranks:
    """Those of the groups that a Step's body has used. With none, nothing is exchanged."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.groups: list[Any] = []

    def join(self, groups: Iterable[Any]) -> list[Any]:
        """Returns those that are new."""
        new = [group for group in groups if group not in self.groups]
        self.groups += new
        return new

    def exchange(self, action: str, value: Any) -> dict[int, Any]:
        """Each distinct value by a rank that has it, with this rank's first.

        Raises RankError unless all are at `action`. What one group has learned is passed on to the
        next, so that it reaches every rank of a grid.
        """
        action = f"{action} '{self._name}'"
        known = {json.dumps([action, value]): dist.get_rank()}
        try:
            for channel in (channel_of(group) for group in self.groups if group.size() > 1):
                if not channel.is_unanimous("".join(sorted(known))):
                    for text in channel.gather(json.dumps(known)):
                        known |= {k: v for k, v in json.loads(text).items() if k not in known}
        except RuntimeError as error:
            raise RankError(
                f"this rank {action}, and another has ended or does not answer. Every rank must "
                f"make every call of a Step that has collectives. The cause: {error}"
            ) from error
        values = {}
        for text, rank in known.items():
            other, values[rank] = json.loads(text)
            if other != action:
                raise RankError(
                    f"the ranks are out of step: this one {action}, and rank {rank} {other}"
                )
        return values

    @contextmanager
    def together(self, action: str) -> Iterator[None]:
        """Raises on every rank if it raises on one: a Refusal only if none had another error."""
        if not self.groups:
            yield
            return
        own: list[Finding] = []
        try:
            yield
        except Refusal as refusal:
            own, outcomes = refusal.findings, self.exchange(action, _outcome(refusal))
        except BaseException as error:
            with suppress(RankError):  # This rank's own error says more.
                self.exchange(action, _outcome(error))
            raise
        else:
            outcomes = self.exchange(action, _outcome(None))
        findings = list(own)
        for rank, outcome in list(outcomes.items())[1:]:
            if "error" in outcome:
                raise RankError(f"rank {rank} failed in '{self._name}' with {outcome['error']}")
            for plain in outcome.get("findings", ()):
                if not any(plain[1] == finding.message for finding in own):
                    findings.append(_from_rank(rank, plain))
        if findings:
            raise Refusal(*findings)
