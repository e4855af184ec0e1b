"""What the compiler would say against a fix's added lines, found from the source alone.

It keeps quiet where it cannot be sure, since a build has the last word.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.tokens import KEYWORD, arguments, is_name
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.backport.calls.body import MEMBER_OF, Body, bodies
from livesmith_patcher.propose.backport.calls.declarations import TAGS, Tokens, Type, agrees
from livesmith_patcher.propose.backport.calls.headers import missing_headers
from livesmith_patcher.propose.backport.calls.view import View
from livesmith_patcher.relevance import NEVER_COMPILED
from livesmith_patcher.unknown_options import unknown_options

_UNDECLARED = re.compile(
    r"error: (?:implicit declaration of function|unknown type name|invalid use of undefined type) "
    r"'([\w ]+)'|error: '(\w+)' undeclared"
)


@dataclass(frozen=True)
class Mismatch:
    code: ReasonCode
    body: Body
    at: int  # the index of the symbol's token
    symbol: str
    summary: str
    # Of a field: the struct, where its type can be read.
    record: str | None = None

    @property
    def arguments(self) -> list[Tokens] | None:
        call = arguments(self.body.tokens, self.at + 1)
        return call and call[0]


def foreseen(tree: PatchedTree) -> list[Finding]:
    found = unknown_options(tree.target, tree.texts)
    for view in views(tree):
        path = view.path
        for name in missing_headers(view):
            summary = f"The fix includes {name} in {path}, and the target has no such header."
            code = ReasonCode.MISSING_API_OR_INCLUDE
            found.append(Finding(code=code, summary=summary, file=path, symbol=name))
        found += [
            Finding(code=m.code, summary=m.summary, file=path, symbol=m.symbol)
            for body in bodies(view)
            for m in _in_body(body, ())
        ]
    return list(dict.fromkeys(found))


def views(tree: PatchedTree) -> Iterator[View]:
    for path in tree.changed:
        if path.endswith(C_SUFFIXES) and not NEVER_COMPILED.match(path):
            yield View(tree, path)


def mismatches(tree: PatchedTree, log: str = "") -> Iterator[Mismatch]:
    """The log only points at names to look at again."""
    for view in views(tree):
        for body in bodies(view):
            yield from _in_body(body, reported(log))


def reported(log: str) -> set[str]:
    """The names that the compiler did not know."""
    return {one or other for one, other in _UNDECLARED.findall(re.sub("[\u2018\u2019]", "'", log))}


def _in_body(body: Body, doubted: Collection[str]) -> Iterator[Mismatch]:
    tokens = body.tokens
    for at, word in enumerate(tokens):
        if not is_name(word) or KEYWORD.fullmatch(word) or word.startswith("CONFIG_"):
            continue
        before, call = tokens[at - 1] if at else "", arguments(tokens, at + 1)
        if before in MEMBER_OF:
            yield from _of_member(body, at) if at in body.added else ()
        elif at in body.added and _is_missing(body, at, word in doubted):
            name = f"{before} {word}" if before in TAGS else word
            yield _missing(body, at, name)
        elif call and at > len(body.item.head) and not body.added.isdisjoint(range(at, call[1])):
            yield from _of_call(body, at, call[0])


def _missing(body: Body, at: int, name: str) -> Mismatch:
    summary = f"The fix uses {name} in {body.item.name}(), where the target does not declare it."
    return Mismatch(ReasonCode.MISSING_API_OR_INCLUDE, body, at, name, summary)


def _is_missing(body: Body, at: int, doubted: bool) -> bool:
    tokens, view = body.tokens, body.view
    word, before, after = tokens[at], tokens[at - 1] if at else "", tokens[at + 1 : at + 2]
    if before in TAGS:
        return not view.mentions(word)
    is_label = before == "goto" or (after == (":",) and before[:1] in (";", "{", "}", ":", "#"))
    if is_label or at < len(body.item.head) or word in (*body.variables, body.item.name):
        return False
    if before == "[" and "".join(tokens[at + 1 : at + 3]).startswith(']"'):
        return False  # an operand of inline assembly
    if _is_declared_below(body, word):
        return True
    old = body.unpatched
    if any(token == word and old[index - 1] not in MEMBER_OF for index, token in enumerate(old)):
        return False
    if doubted:
        return True
    if view.declares(word):
        return False
    bare = before in ("(", ",") and after in ((",",), (")",), (".",), ("[",))
    return not (bare and _may_be_no_expression(body, at))


def _is_declared_below(body: Body, word: str) -> bool:
    view, line = body.view, body.item.first_line
    below = (i for i in outline(view.text) if i.first_line > line and i.kind is Kind.FUNCTION)
    if not any(item.name == word for item in below) or not view.is_unit:
        return False
    return all(path == view.path and i.first_line > line for path, i in view.definitions(word))


def _may_be_no_expression(body: Body, at: int) -> bool:
    """A macro's argument can be a member, or a part of a name."""
    depth = 0
    for index in range(at - 1, 0, -1):
        depth += (body.tokens[index] == ")") - (body.tokens[index] == "(")
        if depth < 0:
            callee = body.tokens[index - 1]
            if not is_name(callee) or KEYWORD.fullmatch(callee):
                return False
            macros = body.view.macros(callee)
            if not macros:
                return not body.view.declares(callee) and body.view.mentions(body.tokens[at])
            return any("#" in macro[1:] for macro in macros) or body.view.mentions(body.tokens[at])
    return False


def _of_member(body: Body, at: int) -> Iterator[Mismatch]:
    word, view = body.tokens[at], body.view
    kind = body.type_of(body.operand_before(at - 1))
    record = kind.base if kind and kind.is_record else None
    if record and not view.records(record):
        if f"{record} {{" not in body.text and view.is_incomplete(record):
            yield _missing(body, at, record)
    elif word in body.variables and not record:
        return  # perhaps of a struct that the function itself defines
    elif not (view.has_member(record, word) if record else view.mentions(word)):
        owner = record or "structs"
        summary = f"The fix uses the field {word}, which is not in the target's {owner}."
        yield Mismatch(ReasonCode.FIELD_MISMATCH, body, at, word, summary, record)


def _of_call(body: Body, at: int, given: list[Tokens]) -> Iterator[Mismatch]:
    name = body.tokens[at]
    signatures = [] if name in body.variables else body.view.signatures(name)
    if not signatures or any(token[0] == "#" for argument in given for token in argument):
        return
    fitting = [signature for signature in signatures if signature.takes(len(given))]
    if not fitting:
        count = len(signatures[0].parameters)
        spreads = any(a[-1:] == (")",) and a[0].isupper() for a in given) and count > len(given)
        if not spreads:  # as a macro does that stands for several arguments
            summary = f"The fix passes {name}() {len(given)} arguments, and it takes {count} here."
            yield Mismatch(ReasonCode.API_MISMATCH, body, at, name, summary)
        return
    types = [body.type_of(argument) for argument in given]
    clashes = [_clash(types, [kind for _, kind in s.parameters]) for s in fitting]
    if all(clashes):
        summary = f"The fix passes {name}() {clashes[0]}."
        yield Mismatch(ReasonCode.TYPE_MISMATCH, body, at, name, summary)


def _clash(given: list[Type | None], wanted: list[Type | None]) -> str | None:
    pairs = zip(given, wanted, strict=False)
    return next(
        (f"{a} where the target's takes {b}" for a, b in pairs if agrees(a, b) is False), None
    )
