"""A call whose function takes other arguments in the target."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.patterns import laid_out
from livesmith_kernel.c.syntax_tree import parameters_of, variables_of
from livesmith_kernel.c.tokens import Tokens, arguments, calls, tokens_of
from livesmith_kernel.c.types.diagnostics import Problem
from livesmith_kernel.c.types.written import written
from livesmith_patcher.propose.backport.compiling.errors import Edit, Mismatch

MAX_ARGUMENTS = 10
_Call = list[Tokens]


def other_arguments(mismatch: Mismatch) -> Iterator[Edit]:
    error, text = mismatch.error, written(mismatch.text)
    if error.problem not in (Problem.ARGUMENT_COUNT, Problem.ARGUMENT_TYPE):
        return
    entries = (e for e in history().arguments if e.upstream.startswith(f"{error.symbol}("))
    known = [e.rule("arguments") for e in entries if e.holds(mismatch.scope.definitions)]
    yield from mismatch.substituting([*known, *mismatch.remembered("arguments")])
    call = arguments(text.words, text.index(error.offset) + 1)
    if call is None or len(given := call[0]) > MAX_ARGUMENTS:
        return
    counted = error.problem is Problem.ARGUMENT_COUNT
    yield from mismatch.substituting(
        Substitution(
            kind="arguments",
            upstream=_spelled(error.symbol, given),
            target=_spelled(error.symbol, passed),
            basis="declaration",
            evidence=f"the parameters of the target's {error.symbol}()",
            function=error.owner,
        )
        for passed in (_recounted if counted else _retyped)(mismatch, given)
    )


def _spelled(name: str, passed: _Call) -> str:
    return f"{name}({', '.join(laid_out(argument, '') for argument in passed)})"


def _recounted(mismatch: Mismatch, given: _Call) -> Iterator[_Call]:
    """Arguments keep their order. Those that are named like their parameters are paired first."""
    name = mismatch.error.symbol
    heads = [item.head for _, item in mismatch.scope.definitions(name)]
    wanted = max((parameters_of(head, name) for head in heads), key=len, default={})
    names = list(wanted)

    def agreement(passed: Sequence[Tokens], parameters: Sequence[str]) -> int:
        return -sum(a[-1:] == (p,) for a, p in zip(passed, parameters, strict=True))

    if not wanted:  # a macro, whose parameters have no types
        yield from (list(kept) for kept in combinations(given, max(len(given) - 1, 0)))
    elif len(names) < len(given):
        yield from map(
            list, sorted(combinations(given, len(names)), key=lambda c: agreement(c, names))
        )
    elif len(names) == len(given) + 1:
        places = sorted(
            range(len(names) - 1, -1, -1),
            key=lambda n: agreement(given, names[:n] + names[n + 1 :]),
        )
        for n in places:
            for value in dict.fromkeys(_values(mismatch, n, len(names), wanted[names[n]].type)):
                yield from [[*given[:n], value, *given[n:]]] * (value not in given)


def _values(mismatch: Mismatch, place: int, count: int, kind: Tokens) -> Iterator[Tokens]:
    """The caller's own variable of that struct, or what all the file's other calls pass there."""
    error, bare = mismatch.error, [token for token in kind if token != "const"]
    for name, own in variables_of(mismatch.statements, error.owner).items():
        if "struct" in kind and [token for token in own if token != "const"] == bare:
            yield (name,)
    if "netlink_ext_ack" in kind:
        yield ("NULL",)
    pristine = tokens_of(mismatch.tree.target.read(error.path) or "")
    others = (passed for name, passed in calls(pristine) if name == error.symbol)
    values = {passed[place] for passed in others if len(passed) == count}
    values = {value for value in values if value[: len(kind)] != kind}  # which is a prototype's
    yield from values if len(values) == 1 else ()


def _retyped(mismatch: Mismatch, given: _Call) -> Iterator[_Call]:
    """The usual way from one pointer to the other, or two arguments in the other order."""
    ways = [p.target for p in history().pointers if (p.given, p.wanted) == mismatch.error.types]
    for way in map(tokens_of, ways):
        for n, argument in enumerate(given):
            value = tuple(t for word in way for t in (argument if word == "$1" else (word,)))
            yield [*given[:n], value, *given[n + 1 :]]
    for a, b in combinations(range(len(given)), 2):
        yield [given[b if n == a else a if n == b else n] for n in range(len(given))]
