"""What `Step.report()` returns."""

from collections import Counter
from dataclasses import dataclass, field

ALWAYS_UNCHECKED = (
    "state that only C, C++ or Rust code reads or changes, until an audit shows its effect",
    "effects outside Python's objects, such as os.write",
)


@dataclass
class Report:
    name: str
    calls: int = 0
    eager_runs: int = 0
    captures: int = 0
    audits: int = 0
    replays: int = 0
    variants: int = 0
    eager_because: str = ""
    """Why it has no graphs, if it has given them up."""
    nodes: int = 0
    """This and the following describe the variant that ran last."""
    longest_chain: int = 0
    segments: int = 0
    guards: int = 0
    capture_seconds: float = 0
    reserved_bytes: int = 0
    repairs: list[str] = field(default_factory=list)
    guarded: list[str] = field(default_factory=list)
    """The plain values that the program's own lines read."""
    changes: list[str] = field(default_factory=list)
    """Why the latest variants were made."""
    unchecked: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    """For each segment that has work: whether it is reordered, and why."""
    barriers: list[str] = field(default_factory=list)
    """The nodes that nothing moves across, since what they use is not known."""

    def __str__(self) -> str:
        lines = [
            f"step '{self.name}': {self.calls} calls, of which {self.replays} were replays and "
            f"{self.eager_runs} eager; {self.captures} captures and {self.audits} audits"
        ]
        if self.eager_because:
            lines.append(f"runs eagerly: {self.eager_because}")
        elif self.segments == 0:
            lines.append("graph: none yet for the last call")
        else:
            shown = ", ".join(self.guarded[:12]) + (", ..." if self.guarded[12:] else "")
            lines += [
                f"graph: {self.nodes} nodes in {self.segments} segments, with a longest chain of "
                f"{self.longest_chain}; captured in {self.capture_seconds:.2f} s",
                f"memory: {self.reserved_bytes / 2**20:.0f} MiB for {self.variants} variants",
                f"guarded: {self.guards} values" + (f", among them {shown}" if shown else ""),
            ]
        lines += [f"order: {order}" for order in self.order]
        if self.barriers:
            most = Counter(self.barriers).most_common(5)
            shown = ", ".join(f"{count} of {name}" for name, count in most)
            lines.append(f"barriers: {len(self.barriers)}, among them {shown}")
        lines += [f"repaired: {repair}" for repair in self.repairs]
        lines += [f"new variant: {change}" for change in self.changes]
        lines += [f"not checked: {gap}" for gap in self.unchecked]
        return "\n".join(lines)
