"""The public names of the Python package. It is parsed, since importing it needs a build."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from .page import Item, Section

# Types that users are handed, though the package does not export them.
RETURNED = {"Report": "_runtime/report.py"}
CONSTRUCTORS = ("__init__", "__new__")


def parse(path: Path) -> ast.Module:
    """Quoted annotations lose their quotes."""
    module = ast.parse(path.read_text(encoding="utf-8"), path)
    for node in ast.walk(module):
        for place in ("annotation", "returns"):
            match getattr(node, place, None):
                case ast.Constant(str(quoted)):
                    setattr(node, place, ast.Name(quoted))
    return module


def signature(name: str, function: ast.FunctionDef, is_method: bool = False) -> str:
    """As a caller sees it: with no `self`, and a parameter on each line if it is long."""
    parameters = re.sub(r"(: [^:=]+)=", r"\1 = ", ast.unparse(function.args))
    if is_method:
        parameters = parameters.partition(", ")[2]
    result = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    if function.name in CONSTRUCTORS:
        result = ""
    if "contextmanager" in map(ast.unparse, function.decorator_list):
        name, result = f"with {name}", ":"
    if len(line := f"{name}({parameters}){result}") <= 100:
        return line
    lines = [""]
    for part in parameters.split(", "):
        lines[-1] += f"{part}, "
        if lines[-1].count("[") == lines[-1].count("]"):
            lines.append("")
    return f"{name}(\n" + "".join(f"    {line.strip()}\n" for line in lines[:-1]) + f"){result}"


def named_in_text(path: Path, function: ast.FunctionDef) -> Iterator[Item]:
    """Options, and the attributes that it sets. Its owner's docstring must name them."""
    for option in function.args.kwonlyargs:
        yield Item(option.arg, path, option.lineno, "", is_field=True)
    for node in ast.walk(function):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()) if not name.startswith("_"):
                yield Item(name, path, node.lineno, "", is_field=True)


def class_item(path: Path, node: ast.ClassDef) -> Item:
    bases = ", ".join(map(ast.unparse, node.bases))
    head = f"class {node.name}({bases})" if bases else f"class {node.name}"
    item = Item(node.name, path, node.lineno, head, ast.get_docstring(node) or "")
    functions = [child for child in node.body if isinstance(child, ast.FunctionDef)]
    constructors = [function for function in functions if function.name in CONSTRUCTORS]
    if constructors:
        # One of the two only passes its arguments on.
        fullest = max(constructors, key=lambda made: len(made.args.args + made.args.kwonlyargs))
        item.signature += "\n" + signature(node.name, fullest, is_method=True)
        item.text = "\n\n".join(filter(None, [item.text, ast.get_docstring(fullest)]))
        item.members += named_in_text(path, fullest)
    item.members += [
        member
        for member in definitions(path, node.body, is_in_class=True)
        if not member.name.startswith("_") or member.name == "__call__"
    ]
    return item


def definitions(path: Path, body: list[ast.stmt], is_in_class: bool = False) -> Iterator[Item]:
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.ClassDef():
                yield class_item(path, node)
            case ast.FunctionDef(name):
                head, text = signature(name, node, is_in_class), ast.get_docstring(node) or ""
                options = [] if is_in_class else list(named_in_text(path, node))
                yield Item(name, path, node.lineno, head, text, members=options)
            case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]):
                head, text = ast.unparse(node).partition(" = field(")[0], ""
                match following:
                    case ast.Expr(ast.Constant(str(docstring))):
                        text = inspect.cleandoc(docstring)
                yield Item(name, path, node.lineno, head, text, is_field=is_in_class)


def find(path: Path, name: str) -> Item:
    """The definition of a module's `name`, through any relative imports."""
    module = parse(path)
    for item in definitions(path, module.body):
        if item.name == name:
            return item
    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom) and node.level > 0 and node.module:
            if any(alias.name == name for alias in node.names):
                source = path.parents[node.level - 1].joinpath(*node.module.split("."))
                return find(
                    source / "__init__.py" if source.is_dir() else source.with_suffix(".py"), name
                )
    raise ValueError(f"{path}: `{name}` is exported, but neither defined nor imported here")


def sections(folder: Path, title: str) -> list[Section]:
    """A package, and then the packages that it exports."""
    path = folder / "__init__.py"
    names = ast.literal_eval(find(path, "__all__").signature.partition(" = ")[2])
    packages = [name for name in names if (folder / name / "__init__.py").exists()]
    items = [find(path, name) for name in names if name not in packages]
    own = Section(title, ast.get_docstring(parse(path)) or "", items)
    return [
        own,
        *(part for name in packages for part in sections(folder / name, f"{title}.{name}")),
    ]


def read_package(folder: Path) -> list[Section]:
    found = sections(folder, folder.name)
    found[0].items += [find(folder / module, name) for name, module in RETURNED.items()]
    return found
