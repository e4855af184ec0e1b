"""What the fix's old and context lines show, where the target spells the same line otherwise."""

from collections.abc import Iterator

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.statements import statements
from livesmith_kernel.c.tokens import KEYWORD, calls, is_name
from livesmith_patcher.propose.backport.calls.body import Body
from livesmith_patcher.propose.backport.calls.declarations import Tokens
from livesmith_patcher.propose.backport.calls.editing import written
from livesmith_patcher.propose.backport.calls.foresee import Mismatch
from livesmith_patcher.propose.context import RewriteContext

_MIN_TOKENS = 5


def _old_runs(
    context: RewriteContext, mismatch: Mismatch
) -> Iterator[tuple[Tokens, Tokens, Tokens]]:
    """Each old statement that has the symbol, between its neighbours."""
    for patch in context.original:
        for hunk in patch.hunks if patch.path == mismatch.body.view.path else ():
            yield from (run for run in _runs("".join(hunk.old)) if mismatch.symbol in run[1])


def _runs(text: str) -> Iterator[tuple[Tokens, Tokens, Tokens]]:
    found = [(), *(() if s.cut else s.tokens for s in statements(text)), ()]
    return zip(found, found[1:], found[2:], strict=False)


def other_name(context: RewriteContext, mismatch: Mismatch) -> tuple[str, str] | None:
    """The one name that stands for the symbol in the target's lines, and such a line.

    Many lines are alike but for one name, so a neighbour must show that it is the same line.
    """
    view, symbol = mismatch.body.view, mismatch.symbol
    found: dict[str, Tokens] = {}
    for ours in (run for run in _old_runs(context, mismatch) if len(run[1]) >= _MIN_TOKENS):
        at = ours[1].index(symbol)
        for above, line, below in _runs(view.target.read(view.path) or ""):
            name = line[at] if len(line) == len(ours[1]) else ""
            if is_name(name) and not KEYWORD.fullmatch(name):
                run = [tuple(name if token == symbol else token for token in s) for s in ours]
                if run[1] == line and ((above and run[0] == above) or (below and run[2] == below)):
                    found[name] = line
    # A name that the fix uses as well is another thing to it.
    hunks = (h for p in context.original if p.path == mismatch.body.view.path for h in p.hunks)
    used = {t for h in hunks for s in statements("".join(h.old + h.new)) for t in s.tokens}
    if len(found) != 1 or used & found.keys():
        return None
    name, line = found.popitem()
    return name, f"the target has `{written(line)}`"


def other_arguments(context: RewriteContext, mismatch: Mismatch) -> Substitution | None:
    """An argument that only one side has stays in the pattern, so it holds for that one alone."""
    name, forms = mismatch.symbol, set()
    targets = [given for called, given in calls(mismatch.body.unpatched) if called == name]
    for _, line, _ in _old_runs(context, mismatch):
        for old in (given for called, given in calls(line) if called == name):
            for new in (given for given in targets if given != old and _nested(given, old)):
                slots = {a: f"${i}" for i, a in enumerate(old, 1) if a in new and old.count(a) == 1}
                extra = (a for a in new if a not in old)
                slots = slots if all(_suits_any_call(a, old, mismatch.body) for a in extra) else {}
                sides = ([slots.get(a) or written(a) for a in side] for side in (old, new))
                forms.add(tuple(f"{name}({', '.join(side)})" for side in sides))
    if len(forms) != 1:
        return None
    upstream, target = forms.pop()
    return Substitution(
        kind="arguments",
        upstream=upstream,
        target=target,
        basis="fix_context",
        evidence=f"the fix's old lines and the target's differ so in {mismatch.body.item.name}()",
        function=mismatch.body.item.name,
    )


def _suits_any_call(extra: Tokens, given: list[Tokens], body: Body) -> bool:
    """Not a number or a flag, nor what is taken from an argument, nor one of two of a type."""
    kind, ours = body.type_of(extra), body.variables.keys() & set(extra)
    if not (kind and kind.is_record) or any(ours.intersection(argument) for argument in given):
        return False
    kinds = list(body.variables.values())
    return all(kinds.count(body.variables[name]) == 1 for name in ours)


def _nested(one: list[Tokens], other: list[Tokens]) -> bool:
    short, long = sorted((one, other), key=len)
    return 0 < len(short) < len(long) and all(argument in long for argument in short)
