"""Which header declares a name, and where in a file an #include can go."""

import posixpath
import re
from collections import Counter

from livesmith_kernel.c.includes import STANDARD, included_names
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.patch import split_lines, to_bytes
from livesmith_kernel.target import Target
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.propose.backport.calls.search import headers_with, users
from livesmith_patcher.propose.backport.calls.view import View, introduces, may_introduce

_NOT_DIRECTLY = re.compile(r"#\s*error.*(directly|include)", re.I)
_MAX_USERS = 200


def included(text: str | None) -> list[str]:
    return [name for _, name in included_names(to_bytes(text or ""))]


def exists(view: View, name: str) -> bool:
    """A folder's Makefile may have -I flags of its own, so a namesake that is compiled counts."""
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(view.path), name))
    places = (beside, *(f"{folder}/{name}" for folder in STANDARD))
    if any(view.tree.read(place) is not None for place in places):
        return True
    if Scope(view.target, view.path, f'#include "{name}"\n').headers[0].endswith(f"/{name}"):
        return True
    private = not name.startswith(("linux/", "asm/", "net/", "uapi/"))
    return private and any(path.endswith(f"/{name}") for path in view.target.compiled_files)


def missing_headers(view: View) -> list[str]:
    """Those that the fix includes and the target lacks."""
    fresh = set(included(view.text)) - set(included(view.target.read(view.path)))
    if fresh:
        fresh &= set(included(survey_of(view.target).compiled_texts(view.path, view.text)[0]))
    return sorted(name for name in fresh if not exists(view, name))


def providing(view: View, name: str) -> str | None:
    """What to put after #include for a name or a tag. None if no header has it."""
    target, folder = view.target, posixpath.dirname(view.path)
    declaring = [
        path
        for path in headers_with(target, folder, name.split()[-1])
        if path != view.path and _declares(target, path, name)
    ]
    if not declaring:
        return None
    sample = [path for path in users(target, name.split()[-1]) if path.endswith(".c")][:_MAX_USERS]
    votes = Counter(header for path in sample for header in set(included(target.read(path))))
    ways = {path: _way_in(target, path, votes) for path in declaring}
    if len({posixpath.basename(path) for path in declaring}) > 1:
        # Namesakes, such as a macro that two subsystems define each for itself.
        ways = {path: way for path, way in ways.items() if path in target.compiled_files}
        if len({posixpath.basename(path) for path in ways}) != 1 and len(set(ways.values())) != 1:
            raise Refused(
                f"Several headers declare {name} ({', '.join(declaring[:4])}), and nothing shows "
                "which the fix means."
            )
    path = max(ways, key=lambda path: (votes[ways[path] or ""], ways[path] is not None))
    if ways[path] is None:
        raise Refused(f"{path} declares {name}, and may not be included directly.")
    return f"<{ways[path]}>" if _spelling(path) else f'"{ways[path]}"'


def _declares(target: Target, path: str, name: str) -> bool:
    """A tag counts only with its members."""
    text = target.read(path) or ""
    if not may_introduce(text, name):
        return False
    found = (item for item in outline(text) if introduces(item, name))
    return any(" " not in name or "{" in item.tokens for item in found)


def _spelling(path: str) -> str | None:
    """None for a header that is not on the include path."""
    folders = [folder for folder in STANDARD if path.startswith(f"{folder}/")]
    return path.removeprefix(f"{max(folders, key=len)}/") if folders else None


def _way_in(target: Target, path: str, votes: Counter[str]) -> str | None:
    """The header's own name, or that of the public one through which its other users get it."""
    own, base = _spelling(path), posixpath.basename(path)
    if own is None:
        return base
    is_inner = own.startswith("asm-generic/") or _NOT_DIRECTLY.search(target.read(path) or "")
    if votes[own] and not is_inner and not own.startswith("asm/"):
        return own
    outer = [f"linux/{base}", f"asm/{base}"] if is_inner or own.startswith("asm/") else []
    for name in (*outer, *(name for name, _ in votes.most_common(12) if is_inner)):
        if name != own and path in Scope(target, "", f"#include <{name}>\n").headers:
            return name
    return None if is_inner else own


def with_include(text: str, path: str, header: str, above_line: int) -> str:
    """After the last #include that is under no #if, and that comes before all code."""
    if header[1:-1] in included(text) and _is_unconditional(text, path, header):
        return text
    line = _places(text, path, above_line)[-1][0]
    lines = split_lines(text)
    return "".join((*lines[:line], f"#include {header}\n", *lines[line:]))


def _is_unconditional(text: str, path: str, header: str) -> bool:
    places = _places(text, path, text.count("\n") + 1)
    return any(directive.replace(" ", "") == f"#include{header}" for _, directive in places)


def _places(text: str, path: str, above_line: int) -> list[tuple[int, str]]:
    """The lines that an #include may follow. A header's own guard is no condition."""
    items = outline(text)
    first = [item.tokens[0].split() for item in items[:2]]
    guarded = path.endswith(".h") and len(first) == 2 and first[0] == ["#ifndef", *first[1][1:2]]
    top = items[1].last_line if guarded else items[0].first_line - 1 if items else 0
    places, depth = [(top, "")], 0
    for item in items[2 * guarded :]:
        directive = item.tokens[0]
        is_code = item.kind not in (Kind.DIRECTIVE, Kind.MACRO, Kind.DECLARATION)
        if is_code or item.first_line >= above_line or "CREATE_TRACE_POINTS" in directive:
            break
        depth += directive.startswith("#if") - directive.startswith("#endif")
        if directive.startswith("#include") and depth == 0:
            places.append((item.last_line, directive))
    return places
