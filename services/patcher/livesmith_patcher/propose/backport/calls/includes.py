"""ADD_INCLUDE: what the fix uses is in the target, and its file does not see it."""

import posixpath
import re
from collections.abc import Iterator

from livesmith_contracts.advice import PlannedEdit
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import spans
from livesmith_kernel.patch import split_lines
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.backport.calls import headers
from livesmith_patcher.propose.backport.calls.foresee import Mismatch, mismatches, views
from livesmith_patcher.propose.backport.calls.view import View
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext

_IN_PARAMETERS = re.compile(r"'((?:struct|union) \w+)' declared inside parameter list")


def add_include(context: RewriteContext) -> Proposal:
    tree, edits = context.tree, list[PlannedEdit]()
    for view in views(tree):
        text = view.text
        for name in headers.missing_headers(view):
            text, what = _with_the_targets_header(view, text, name)
            edits.append(PlannedEdit(file=view.path, function=None, description=what))
        for tag in _IN_PARAMETERS.findall(re.sub("[\u2018\u2019]", "'", context.log)):
            if declared := _with_tag(View(tree.edited({view.path: text}), view.path), tag):
                text = declared
                edits.append(
                    PlannedEdit(file=view.path, function=None, description=f"declare {tag}")
                )
        tree = tree.edited({view.path: text})
    seen: set[tuple[str, str]] = set()
    lacking: list[Mismatch] = []
    while mismatch := next(_missing(tree, context, seen), None):
        path = mismatch.body.view.path
        seen.add((path, mismatch.symbol))
        if found := _with_prototype(mismatch) or _with_header(mismatch):
            tree = tree.edited({path: found[0]})
            edits.append(PlannedEdit(file=path, function=None, description=found[1]))
        else:
            lacking.append(mismatch)
    if edits:
        return Proposal(tree, tuple(edits))
    if lacking:
        raise Refused(
            f"No header that the file could include declares {lacking[0].symbol}, and no "
            "equivalent is known. The fix may rely on an earlier commit."
        )
    raise NotApplicable("No added line uses a name that the target does not declare.")


def _missing(
    tree: PatchedTree, context: RewriteContext, seen: set[tuple[str, str]]
) -> Iterator[Mismatch]:
    for mismatch in mismatches(tree, context.log):
        is_new = (mismatch.body.view.path, mismatch.symbol) not in seen
        if is_new and mismatch.code is ReasonCode.MISSING_API_OR_INCLUDE:
            yield mismatch


def _with_the_targets_header(view: View, text: str, name: str) -> tuple[str, str]:
    """A header that was split off later can go, since each name still has to be declared."""
    base = posixpath.basename(name)
    others = (history().headers.get(name), *(f"{at}/{base}" for at in ("linux", "asm")))
    # asm/x.h is linux/x.h under its old name, and some/other/x.h is not.
    known = others if name.count("/") == 1 and name.startswith(("linux/", "asm/")) else others[:1]
    other = next((header for header in known if header and headers.exists(view, header)), None)
    line = re.compile(rf'^([ \t]*#[ \t]*include[ \t]*)[<"]{re.escape(name)}[">].*\n', re.M)
    if other and other not in headers.included(text):
        return line.sub(rf"\1<{other}>\n", text), f"include {other} for {name}"
    return line.sub("", text), f"leave out {name}, which the target does not have"


def _with_header(mismatch: Mismatch) -> tuple[str, str] | None:
    """A word that reads as a local variable is never a header's, whatever some header has."""
    view, name = mismatch.body.view, mismatch.symbol
    is_local = mismatch.arguments is None and name.isalnum() and name.islower()
    header = None if is_local else headers.providing(view, name)
    if header is None:
        return None
    text = headers.with_include(view.text, view.path, header, mismatch.body.item.first_line)
    return (text, f"include {header} for {name}") if text != view.text else None


def _with_prototype(mismatch: Mismatch) -> tuple[str, str] | None:
    """Of a function that the target defines further down."""
    view, user = mismatch.body.view, mismatch.body.item
    for path, item in view.definitions(mismatch.symbol):
        if path == view.path and item.kind is Kind.FUNCTION and item.first_line > user.last_line:
            code = "".join(split_lines(view.text)[item.first_line - 1 : item.last_line])
            head = code[: spans(code)[len(item.head) - 1][1]]
            text = _above(view, user.first_line, f"{head};")
            return text, f"declare {item.name}() above {user.name}()"
    return None


def _with_tag(view: View, tag: str) -> str | None:
    """A tag that first appears in a parameter list is another type in each."""
    pair = re.compile(rf"\b{tag}\b")
    for item in outline(view.text):
        if pair.search(" ".join(item.tokens)):
            is_added = not view.added.isdisjoint(range(item.first_line, item.last_line + 1))
            fits = is_added and "(" in item.head and headers.providing(view, tag)
            return _above(view, item.first_line, f"{tag};") if fits else None
    return None


def _above(view: View, line: int, declaration: str) -> str:
    """Above the item that starts at this line, and above its comment."""
    lines = split_lines(view.text)
    at = max((item.last_line for item in outline(view.text) if item.last_line < line), default=0)
    return "".join((*lines[:at], "\n" * bool(at), f"{declaration}\n", *lines[at:]))
