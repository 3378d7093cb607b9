"""What `Step.report()` returns."""

from collections import Counter
from dataclasses import dataclass, field

ALWAYS_UNCHECKED = (
    "state that only C, C++ or Rust code reads or changes, until an audit shows its effect",
    "effects outside Python's objects, such as os.write",
)


@dataclass
class Report:
    """What `Step.report()` returns. `str()` of it is the text to read; the fields are its data."""

    name: str
    """The Step's, as in its messages."""
    calls: int = 0
    """Calls that returned, in any phase."""
    eager_runs: int = 0
    """Calls that ran with no graph, those of warm-up included."""
    captures: int = 0
    """Graphs that were made. All counts go on after `reset()`."""
    audits: int = 0
    """Times that the function was captured again, to be compared with a graph."""
    replays: int = 0
    """Calls that launched a graph."""
    variants: int = 0
    """Those that are kept now, with any that are still warming up."""
    eager_because: str = ""
    """Why it has no graphs, if it has given them up."""
    nodes: int = 0
    """In the graph of the variant that ran last, which most fields below describe too."""
    longest_chain: int = 0
    """The most nodes that must run one after another."""
    segments: int = 0
    """The pieces into which host parts, such as `eager` functions, cut it. 0 with no graph."""
    guards: int = 0
    """How many values on the host are compared before each replay."""
    capture_seconds: float = 0
    """The host's time for the latest capture of any variant."""
    reserved_bytes: int = 0
    """The device memory of the pool that all variants share."""
    repairs: list[str] = field(default_factory=list)
    """What the Step changed so that it could be captured, such as an optimizer."""
    guarded: list[str] = field(default_factory=list)
    """The plain values that the program's own lines read."""
    changes: list[str] = field(default_factory=list)
    """Why the latest variants were made."""
    unchecked: list[str] = field(default_factory=list)
    """What the Step could not check, and where a replay might therefore differ unnoticed."""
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
