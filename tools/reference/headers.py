"""The public names of the C++ headers.

Doxygen says which they are, and where. Declarations and comments are taken from the source, so the
page reads like the headers, and does not depend on how a version of Doxygen formats them.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, parse

from .header_text import comment_at, declaration_at, lines_of, opening_comment
from .page import Item, Section

SETTINGS = """
FILE_PATTERNS = *.hpp *.cuh
EXTENSION_MAPPING = cuh=C++
PREDEFINED = __CUDACC__
EXTRACT_ALL = YES
GENERATE_HTML = NO
GENERATE_LATEX = NO
GENERATE_XML = YES
XML_PROGRAMLISTING = NO
QUIET = YES
WARN_IF_DOC_ERROR = NO
"""


def run_doxygen(folder: Path) -> dict[str, Element]:
    """Returns the classes and namespaces by their ids."""
    with tempfile.TemporaryDirectory() as output:
        settings = f'{SETTINGS}OUTPUT_DIRECTORY = "{output}"\n'
        subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=folder, check=True)
        return {
            compound.attrib["id"]: compound
            for path in Path(output).glob("xml/*.xml")
            for compound in parse(path).iterfind("compounddef")
        }


class Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.compounds = run_doxygen(folder)

    def item(self, node: Element, name: str) -> Item:
        location = next(node.iterfind("location"))
        path, line = self.folder / location.attrib["file"], int(location.attrib["line"])
        return Item(name, path, line, declaration_at(path, line), comment_at(path, line))

    def enumerators(self, node: Element, enum: Item) -> Iterator[Item]:
        lines = lines_of(enum.path)
        for value in node.iterfind("enumvalue"):
            name = value.findtext("name", "")
            line = next(
                number
                for number in range(enum.line, len(lines) + 1)
                if re.search(rf"\b{name}\b", lines[number - 1].partition("//")[0])
            )
            text = comment_at(enum.path, line) if line > enum.line else ""
            yield Item(name, enum.path, line, name, text, is_field=True)

    def own_members(self, compound: Element) -> Iterator[Item]:
        is_class = compound.get("kind") != "namespace"
        for node in compound.iterfind("sectiondef/memberdef[@prot='public']"):
            item = self.item(node, node.findtext("name", ""))
            if not item.text and needs_no_comment(item):
                continue
            item.members = list(self.enumerators(node, item))
            item.is_field = is_class and node.get("kind") == "variable"
            item.signature = item.signature.rstrip(";") if item.is_field else item.signature
            yield item
        for inner in compound.iterfind("innerclass[@prot='public']"):
            node = self.compounds[inner.attrib["refid"]]
            item = self.item(node, node.findtext("compoundname", "").rpartition("::")[2])
            item.members = self.members(node)
            yield item

    def members(self, compound: Element) -> list[Item]:
        """With those of bases in `detail`, which have no entry of their own."""
        items, inherited = list(self.own_members(compound)), []
        for base in compound.iterfind("basecompoundref[@prot='public'][@refid]"):
            node = self.compounds[base.attrib["refid"]]
            if "::detail::" in node.findtext("compoundname", ""):
                items += self.exposed(compound, node)
                inherited += self.members(node)
        return sorted(items, key=lambda item: (item.path, item.line)) + inherited

    def exposed(self, compound: Element, base: Element) -> Iterator[Item]:
        """Doxygen misses the protected members that `using Base::name;` makes public."""
        body = next(compound.iterfind("location")).attrib
        path = self.folder / body["file"]
        for node in base.iterfind("sectiondef/memberdef[@prot='protected']"):
            item = self.item(node, node.findtext("name", ""))
            for line in range(int(body["bodystart"]), int(body["bodyend"])):
                if re.fullmatch(rf" *using \w+::{re.escape(item.name)};", lines_of(path)[line - 1]):
                    yield Item(item.name, path, line, item.signature, comment_at(path, line))


def needs_no_comment(item: Item) -> bool:
    """Destructors, moves, defaulted and deleted members, inherited constructors, and friends."""
    pattern = r"^(virtual )?~|^friend (class|struct) |= (default|delete);$|\(\w+&&\)"
    pattern += r"|^using (?P<base>\w+)::(?P=base);"
    return re.search(pattern, item.signature, re.M) is not None


def read_headers(folder: Path) -> list[Section]:
    reader = Reader(folder)
    items = reader.members(reader.compounds["namespacestepgraph"])
    return [
        Section(path.name, opening_comment(path), [item for item in items if item.path == path])
        for path in sorted({item.path for item in items})
    ]
