"""Which code a user's function depends on, and its hash. Resumes and sweeps use it to notice an edit.

The code is read and never run. It includes the user's files that the function imports, at any depth.
It leaves out the trainer, installed libraries, data files, and modules whose names are computed. It also
leaves out a file that the code names by its path, such as a `solution.py` that a reward writes and runs.
"""

import ast
import hashlib
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from symtable import symtable
from typing import Any

from grpo.config import FREE_ON_RESUME
from grpo.functions import loading

_TRAINER, _PYTHON = Path(__file__).resolve().parents[1], Path(sysconfig.get_path("stdlib")).resolve()
_STARTS_TRAINING = re.compile(r"^if __name__ == |^train\(|\bgrpo\.train\(")
"""Such a statement names the function but does not change it, and a resume may raise its `steps`."""


@dataclass(frozen=True)
class Code:
    file: bytes = b""
    """The whole file that defines it."""
    source: str = ""
    """Its own definition, if it was given as an object."""
    statements: Sequence[str] = ()
    """The statements of that file that it uses."""
    imports: Sequence[Path] = ()
    """The user's other files that it uses."""


def named(spec: str) -> Code:
    """The code of FILE.py:NAME. Empty if the file cannot be read: loading it gives the better message."""
    path, _, name = loading.absolute(spec).rpartition(":")
    return _read(Path(path), "", ast.Name(name), {name})


def of(function: Any) -> Code:
    """The code of a function or a class, as far as Python knows it."""
    path, source, tree = Path(), "", ast.parse("")
    with suppress(TypeError, OSError, SyntaxError):
        path = Path(inspect.getfile(function)).resolve()
        if path.is_relative_to(_TRAINER):  # Such as the class that calls a reward model.
            return Code(path.read_bytes())
        source = _source(function)
        tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
    enclosed = getattr(getattr(function, "__code__", None), "co_freevars", ())
    return _read(path, source, tree, _names(tree).difference(enclosed))


def digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:16]


def of_imports(files: Iterable[Path]) -> str:
    """A hash that does not depend on the files' comments, layout or place."""
    return digest("".join(sorted(_parse(_content(file))[1] for file in files)))


def version(own: str | bytes, imports: Sequence[Path], statements: Sequence[str] = ()) -> str:
    """The hash of `own`, followed by `+` and the hash of the other code that it uses, if there is any."""
    other = f"+{digest(ascii(statements) + of_imports(imports))}" if imports or statements else ""
    return digest(own) + other


def scorer_version(codes: Sequence[Code]) -> str:
    """Changes with the code that the functions use. Empty if Python knows no source."""
    sources = [code.source for code in codes if code.source]
    statements = [statement for code in codes for statement in code.statements]
    return version(ascii(sources), _imports(codes), statements) if sources else ""


def files_version(codes: Sequence[Code]) -> str:
    """Changes with any edit of the functions' files, or of the files that the functions import."""
    return version(b"".join(code.file for code in codes), _imports(codes))


def is_same(recorded: object, now: object) -> bool:
    """Older runs recorded only the part of a version before the `+`."""
    return recorded in (now, str(now).partition("+")[0])


def _imports(codes: Sequence[Code]) -> list[Path]:
    return [file for code in codes for file in code.imports]


def _source(function: Any) -> str:
    if getattr(function, "__name__", "") != "<lambda>":
        return inspect.getsource(function)
    # Its line may also hold the run's `steps`, which a resume may raise.
    tree, line = ast.parse("".join(inspect.findsource(function)[0])), function.__code__.co_firstlineno
    return "".join(ast.unparse(n) for n in ast.walk(tree) if isinstance(n, ast.Lambda) and n.lineno == line)


def _read(path: Path, source: str, start: ast.AST, wanted: set[str]) -> Code:
    """Follow the `wanted` names of `start` through the file. The rest of the file may change."""
    module = _parse(content := _content(path))[0]
    used = _follow(module, wanted)
    # Any function may depend on `import *`, or on an import that is there only for its side effects.
    mentioned = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    unnamed = [alone for node in ast.walk(module) for alone in _each(node) if not _names(alone) & mentioned]
    files, roots = [path], loading.folders_of(path.parent)
    for file in files:  # The list grows, until no file imports a new one.
        trees = [start, *used, *unnamed] if file is path else [_parse(_content(file))[0]]
        nodes = [node for tree in trees for node in ast.walk(tree)]
        by_path = {os.path.basename(str(node.value)) for node in nodes if isinstance(node, ast.Constant)}
        found = {other for node in nodes for other in _files(node, file, roots) if other.name not in by_path}
        files += sorted(found.difference(files))
    return Code(content, source, list(map(ast.unparse, used)), files[1:])


def _follow(module: ast.Module, wanted: set[str]) -> list[ast.stmt]:
    statements, used = dict(_statements(module)), list[ast.stmt]()
    while more := [s for s, changes in statements.items() if changes & wanted and s not in used]:
        used += more
        wanted = wanted.union(*map(_names, more))
    return used


def _statements(module: ast.Module) -> Iterator[tuple[ast.stmt, set[str]]]:
    """Each statement with the names that it may change."""
    for statement in module.body:
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                declared = (node.names for node in ast.walk(statement) if isinstance(node, ast.Global))
                yield statement, {statement.name}.union(*declared)
            case ast.Import() | ast.ImportFrom():
                yield from ((alone, _names(alone)) for alone in _each(statement))
            case ast.Assign():
                yield statement, set().union(*map(_names, statement.targets))
            case _ if not _STARTS_TRAINING.search(ast.unparse(statement)):
                yield statement, _names(statement)  # Such as `TABLE.update(...)`.


def _each(node: ast.AST) -> Iterator[ast.stmt]:
    """Split an import into one import for each name."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            alone = copy(node)
            alone.names = [alias]
            yield alone


def _names(tree: ast.AST) -> set[str]:
    """The global names that the code reads or sets."""
    try:
        scopes = [symtable(ast.unparse(tree), "", "exec")]
    except SyntaxError:  # Such as `nonlocal`, without the function around it.
        return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for scope in scopes:
        scopes += scope.get_children()
    return {
        symbol.get_name()
        for scope in scopes
        for symbol in scope.get_symbols()
        # In a class, `LIMIT = LIMIT` reads the global.
        if symbol.is_global() or (scope.get_type() != "function" and symbol.is_referenced())
    }


def _files(node: ast.AST, importer: Path, roots: Sequence[Path]) -> list[Path]:
    """The user's files that one node of `importer` loads."""
    found: list[Path] = []
    match node:
        case ast.Import():
            found = [file for alias in node.names for file in _module_files(alias.name, roots)]
        case ast.ImportFrom(level=0):
            found = [file for a in node.names for file in _module_files(f"{node.module}.{a.name}", roots)]
        case ast.ImportFrom():
            place = importer.joinpath(*[".."] * node.level).resolve()
            found = [file for a in node.names for file in _along(place, f"{node.module or ''}.{a.name}")]
        case ast.Call(args=[ast.Constant(str(name)), *_]) if _calls(node, "import_module", "__import__"):
            found = _module_files(name, roots)
    return [file for file in map(Path.resolve, filter(os.path.isfile, found)) if _is_the_users(file)]


def _calls(call: ast.Call, *names: str) -> bool:
    return ast.unparse(call.func).rpartition(".")[2] in names


def _module_files(name: str, roots: Sequence[Path]) -> list[Path]:
    """The files that `import name` may run: beside the user's file if it is there, or else on the path."""
    top, _, below = name.partition(".")
    places = [root / top for root in roots if loading.holds(root / top)]
    if not places:
        places = [root / top for root in (*roots, *map(Path, sys.path))]
        with suppress(ImportError, ValueError):  # An editable installation need not be on the path.
            if (spec := find_spec(top)) and spec.origin:
                places.append(Path(spec.origin.removesuffix(".py").removesuffix("/__init__")))
    return [file for place in places for file in _along(place, below)]


def _along(place: Path, below: str) -> list[Path]:
    """The possible files of the module at `place`, and of each submodule in the dotted name `below`."""
    modules = accumulate(below.split("."), Path.joinpath, initial=place)
    return [file for module in modules for file in (Path(f"{module}.py"), module / "__init__.py")]


def _is_the_users(file: Path) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return not (installed or loading.is_ours(file) or file.is_relative_to(_PYTHON))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


@lru_cache(maxsize=256)
def _parse(content: bytes) -> tuple[ast.Module, str]:
    """A file's tree, and the hash of that tree. A file that does not parse is hashed as it is."""
    try:
        module = ast.parse(content)
    except (SyntaxError, ValueError):
        return ast.parse(""), digest(content)
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and _calls(node, "Config"):  # A resume may raise its `steps`.
            node.keywords = [keyword for keyword in node.keywords if keyword.arg not in FREE_ON_RESUME]
    return module, digest(ast.unparse(module))
