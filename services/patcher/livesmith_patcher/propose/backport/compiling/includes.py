"""What the fix uses is in the target, and its file does not see it."""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache

from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.includes import STANDARD
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.patterns import laid_out
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.tokens import calls
from livesmith_kernel.c.types.diagnostics import Problem
from livesmith_kernel.patch import split_lines
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import raw_bytes
from livesmith_kernel.x86_64.names import ARCH_INCLUDE
from livesmith_patcher.propose.backport.compiling.errors import Edit, Mismatch

_PUBLIC = ("include", ARCH_INCLUDE)


def older_header(mismatch: Mismatch) -> Iterator[Edit]:
    """A header that was split off later can go, since each name still has to be declared."""
    name = mismatch.error.symbol
    if mismatch.error.problem is not Problem.NO_HEADER:
        return
    line = re.compile(rf'^([ \t]*#[ \t]*include[ \t]*)[<"]{re.escape(name)}[">].*\n', re.M)
    other = history().headers.get(name)
    if other and f"<{other}>" not in mismatch.text:
        yield Edit(line.sub(rf"\1<{other}>\n", mismatch.text), f"Include {other} for {name}.")
    yield Edit(line.sub("", mismatch.text), f"Leave out {name}, which the target does not have.")


def add_prototype(mismatch: Mismatch) -> Iterator[Edit]:
    """For a function that the target defines further down."""
    user, items = mismatch.item, outline(mismatch.text)
    if mismatch.error.problem is not Problem.UNDECLARED or user is None:
        return
    for item in items:
        if (item.kind, item.name) == (Kind.FUNCTION, mismatch.error.symbol):
            editor = Editor(mismatch.text)
            head = laid_out((*item.head, ";"), editor.of(item))
            editor.put_before(user, items, head)
            yield Edit(editor.text, f"Declare {item.name}() above {user.name}().")


def add_include(mismatch: Mismatch) -> Iterator[Edit]:
    """Nothing checks which header is meant, so namesakes in two headers give no answer."""
    target, error = mismatch.tree.target, mismatch.error
    is_call = any(error.symbol in dict(calls(node.tokens)) for node in mismatch.statements)
    reads_as_local = error.symbol.isalnum() and error.symbol.islower() and not is_call
    if error.problem is not Problem.UNDECLARED or reads_as_local:
        return
    folder, word = posixpath.dirname(error.path), error.symbol.split()[-1].encode()
    beside = [posixpath.join(folder, f.name) for f in sorted((target.tree / folder).glob("*.h"))]
    found = [
        path
        for path in dict.fromkeys((*beside, *_public_headers(target)))
        if path != error.path and word in raw_bytes(target, path)
        if any(_declares(item, error.symbol) for item in outline(target.read(path) or ""))
    ]
    if len({posixpath.basename(path) for path in found}) == 1:
        for header in dict.fromkeys(name for path in found for name in _spellings(target, path)):
            yield Edit(_including(mismatch.text, header), f"Include {header} for {error.symbol}.")


@lru_cache(maxsize=16)
def _public_headers(target: Target) -> tuple[str, ...]:
    files = (file for folder in _PUBLIC for file in (target.tree / folder).rglob("*.h"))
    return tuple(sorted(file.relative_to(target.tree).as_posix() for file in files))


def _declares(item: Item, name: str) -> bool:
    """A tag counts only with its members."""
    if item.name == name:
        return " " not in name or "{" in item.tokens
    return item.kind is Kind.TYPE and item.tokens[0] == "enum" and name in item.tokens


def _spellings(target: Target, path: str) -> Iterator[str]:
    """The public header through which it is usually reached, then its own name."""
    base = posixpath.basename(path)
    folders = [folder for folder in STANDARD if path.startswith(f"{folder}/")]
    for name in (f"<linux/{base}>", f"<asm/{base}>") if folders else ():
        if path in Scope(target, "", f"#include {name}\n").headers:
            yield name
    yield f"<{path.removeprefix(max(folders, key=len))[1:]}>" if folders else f'"{base}"'


def _including(text: str, header: str) -> str:
    """After the last #include that comes before all code and is under no #if of its own."""
    line, depth, least = 0, 0, None
    for item in outline(text):
        directive = item.tokens[0]
        is_code = item.kind not in (Kind.DIRECTIVE, Kind.MACRO, Kind.DECLARATION)
        if is_code or "CREATE_TRACE_POINTS" in directive:
            break
        depth += directive.startswith("#if") - directive.startswith("#endif")
        if directive.startswith("#include") and (least is None or depth <= least):
            line, least = item.last_line, depth
    lines = split_lines(text)
    return "".join((*lines[:line], f"#include {header}\n", *lines[line:]))
