"""Public names of either language, which of them share a comment, and their Markdown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Item:
    name: str
    path: Path
    line: int
    signature: str
    """Empty for a name that only its owner's text describes, such as an option."""
    text: str = ""
    is_field: bool = False
    """It is shown as a table's row."""
    members: list["Item"] = field(default_factory=list)


@dataclass
class Section:
    title: str
    text: str
    items: list[Item]


def mentions(text: str, item: Item) -> bool:
    return re.search(rf"`{re.escape(item.name.removeprefix('operator'))}(\(\))?`", text) is not None


def grouped(items: list[Item]) -> list[list[Item]]:
    """A name with no text shares that of the one above, if it overloads it or is named in it."""
    groups: list[list[Item]] = []
    for item in items:
        first = groups[-1][0] if groups else None
        if first and not item.text and (item.name == first.name or mentions(first.text, item)):
            groups[-1].append(item)
        else:
            groups.append([item])
    return groups


def undocumented(items: list[Item], owners_text: str = "") -> Iterator[Item]:
    for group in grouped(items):
        first = group[0]
        if not first.text and not (first.is_field and mentions(owners_text, first)):
            yield first
        for item in group:
            yield from undocumented(item.members, first.text)


def linked(text: str) -> str:
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](../\1)", text)


def blocks(items: list[Item], language: str, owner: str = "") -> Iterator[str]:
    """An item has a heading if it has members or no owner. Nested types follow other members."""
    groups = [group for group in grouped(items) if group[0].signature]
    rows = [group for group in groups if group[0].is_field and group[0].text]
    if rows:
        lines = ["| member | meaning |", "|---|---|"]
        for group in rows:
            cells = ", ".join(f"`{item.signature}`" for item in group), linked(group[0].text)
            lines.append(
                "| {} | {} |".format(*(" ".join(c.split()).replace("|", r"\|") for c in cells))
            )
        yield "\n".join(lines)
    for group in sorted(groups, key=lambda group: bool(owner and group[0].members)):
        first = group[0]
        if first.is_field:
            continue
        if first.members or not owner:
            yield f"### {owner}{first.name}"
        yield "\n".join([f"```{language}", *(item.signature for item in group), "```"])
        yield linked(first.text)
        separator = "::" if language == "c++" else "."
        yield from blocks(first.members, language, f"{owner}{first.name}{separator}")


def render(introduction: str, sections: list[Section], language: str) -> str:
    index = ["| in | names |", "|---|---|"]
    body: list[str] = []
    anchors: list[str] = []

    def link(title: str) -> str:
        """Call it for each heading in turn, since a repeated anchor gets a number."""
        anchor = re.sub(r"[^\w-]", "", title.lower())
        repeats = anchors.count(anchor)
        anchors.append(anchor)
        return f"[`{title}`](#{anchor}{f'-{repeats}' if repeats else ''})"

    for section in sections:
        parts = [f"## {section.title}", linked(section.text), *blocks(section.items, language)]
        titles = [part.removeprefix("### ") for part in parts if part.startswith("### ")]
        index.append(f"| {link(section.title)} | {', '.join(map(link, titles))} |")
        body += filter(None, parts)
    return "\n\n".join([introduction.strip(), "\n".join(index), *body]) + "\n"
