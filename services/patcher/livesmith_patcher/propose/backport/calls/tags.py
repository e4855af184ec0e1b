"""The target's name for a struct, from a variable that both kernels have in one function."""

from collections.abc import Iterator

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.items import Kind, opened_by, outline
from livesmith_kernel.c.statements import Form, statements
from livesmith_kernel.c.tokens import tokens_of
from livesmith_kernel.patch import Hunk
from livesmith_patcher.propose.backport.calls.declarations import Tokens
from livesmith_patcher.propose.backport.calls.foresee import Mismatch
from livesmith_patcher.propose.context import RewriteContext


def other_tag(context: RewriteContext, mismatch: Mismatch) -> Substitution | None:
    """All such variables must agree, and the fix must have no use for the target's name."""
    view, (keyword, _, tag) = mismatch.body.view, mismatch.symbol.partition(" ")
    if not tag or view.mentions(tag):
        return None
    hunks = [hunk for patch in context.original if patch.path == view.path for hunk in patch.hunks]
    ours = {
        (function, variable)
        for hunk in hunks
        for function, tokens in _old_code(hunk)
        for variable, kind in _pointers(tokens)
        if kind == mismatch.symbol
    }
    found = {
        kind: f"`{variable}` in {item.name}()"
        for item in outline(view.target.read(view.path) or "")
        if item.kind is Kind.FUNCTION
        for variable, kind in _pointers(item.tokens)
        if (item.name, variable) in ours
    }
    if len(found) != 1:
        return None
    kind, witness = found.popitem()
    used = {word for h in hunks for word in tokens_of("".join((h.label, "\n", *h.old, *h.new)))}
    if kind.split()[0] != keyword or kind.split()[1] in used:
        return None
    return Substitution(
        kind="helper",
        upstream=mismatch.symbol,
        target=kind,
        basis="fix_context",
        evidence=f"{witness} points to the one in the fix, and to the other in the target",
    )


def is_tag(rule: Substitution) -> bool:
    return rule.basis == "fix_context" and rule.upstream.startswith(("struct ", "union "))


def doubt(rule: Substitution) -> str:
    return (
        f"The target has no `{rule.upstream}`, which is written as `{rule.target}`: "
        f"{rule.evidence}. Judge whether the two have the same size and members."
    )


def _old_code(hunk: Hunk) -> Iterator[tuple[str | None, Tokens]]:
    """The @@ line and each old statement, with the function that it lies in."""
    function = opened_by(hunk.label)
    yield function, tokens_of(hunk.label)
    for statement in statements("".join(hunk.old)):
        if any(line.startswith("}") for line in hunk.old[: statement.first_line - 1]):
            function = None
        if statement.form is Form.OPENING and not statement.path:
            function = opened_by(hunk.old[statement.first_line - 1])
        yield function, statement.tokens


def _pointers(tokens: Tokens) -> Iterator[tuple[str, str]]:
    """Each variable and its struct, by `struct s *v` or by `v = (struct s *)`."""
    padded = ("", "", "", "", *tokens, "", "", "")
    for at, keyword in enumerate(padded):
        if keyword not in ("struct", "union") or padded[at + 2] != "*":
            continue
        kind, after = f"{keyword} {padded[at + 1]}", padded[at + 3]
        if after.isidentifier():
            yield after, kind
        elif (*padded[at - 2 : at], after) == ("=", "(", ")") and padded[at - 4] not in (".", "->"):
            yield padded[at - 3], kind
