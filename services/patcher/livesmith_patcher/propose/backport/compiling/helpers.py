"""A helper, constant, type or variable that the target spells another way."""

from collections.abc import Iterator
from itertools import pairwise

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.api_history import Entry, history
from livesmith_kernel.c.effects import MEMBER_OF
from livesmith_kernel.c.syntax_tree import variables_of
from livesmith_kernel.c.types.diagnostics import Problem
from livesmith_patcher.propose.backport.compiling.errors import Edit, Mismatch

_DROP_REASON = "SKB_DROP_REASON_"


def older_name(mismatch: Mismatch) -> Iterator[Edit]:
    error = mismatch.error
    if error.problem is not Problem.UNDECLARED:
        return
    starts = {node.tokens[0] for node in mismatch.statements}
    entries = [e for e in history().helpers if error.symbol in e.upstream]
    entries = [e for e in entries if not e.statement or error.symbol in starts]
    if error.symbol.startswith(_DROP_REASON):
        entries.append(Entry(upstream=error.symbol, target=f"{_DROP_REASON}NOT_SPECIFIED"))
    rules = [e.rule("helper") for e in entries if e.holds(mismatch.scope.definitions)]
    rules += [entry.rule("variable", error.owner) for entry in history().variables]
    rules += mismatch.remembered("helper", "equivalent", "variable")
    yield from mismatch.substituting(rules)


def other_variable(mismatch: Mismatch) -> Iterator[Edit]:
    """For a pointer that the function lacks, the first of its own that has the same fields."""
    error, tokens = mismatch.error, mismatch.item.tokens if mismatch.item else ()
    has_fields = any(a == error.symbol and b in MEMBER_OF for a, b in pairwise(tokens))
    if error.problem is Problem.UNDECLARED and has_fields:
        yield from mismatch.substituting(
            Substitution(
                kind="variable",
                upstream=error.symbol,
                target=name,
                basis="guess",
                evidence=f"{name} has the fields that the fix uses",
                function=error.owner,
            )
            for name, kind in variables_of(mismatch.statements, error.owner).items()
            if "struct" in kind
        )
