"""A new function for a table's slot takes the parameters that the target's slot has."""

from collections.abc import Sequence

from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.scope import Scope, parameters
from livesmith_kernel.c.tokens import arguments, spans
from livesmith_patcher.propose.state.data import editing
from livesmith_patcher.propose.state.data.forwarding import type_of
from livesmith_patcher.propose.state.work import Work


def fit_slots(work: Work) -> None:
    """Only where the target has more at the end: a later kernel has dropped them as unused."""
    for path in editing.sources(work):
        changes = editing.compiled_changes(work, path)
        added = {c.item.name for c in changes if not c.old and c.item.kind is Kind.FUNCTION}
        for table in (c.new for c in changes if c.new and c.new.kind is Kind.VARIABLE):
            for at, name in enumerate(table.tokens):
                is_a_slot = table.tokens[at - 3 : at : 2] == (".", "=")
                if name in added and is_a_slot and "struct" in table.head:
                    tag = table.head[table.head.index("struct") + 1]
                    _fit(work, path, name, f"struct {tag}", table.tokens[at - 2])


def _fit(work: Work, path: str, name: str, record: str, member: str) -> None:
    function = editing.function(editing.items(work, path), name)
    given = parameters(function) if function else None
    types = (item for _, item in Scope(work.target, path).definitions(record))
    wanted = next(filter(None, (_parameters(item, member) for item in types)), [])
    if not (function and given) or len(wanted) <= len(given):
        return
    if list(map(type_of, given)) != list(map(type_of, wanted[: len(given)])):
        return
    missing = wanted[len(given) :]
    if any(
        parameter[-1] in function.tokens and type_of(parameter) != parameter
        for parameter in missing
    ):
        return
    added = ", ".join(map(_declared, missing, range(len(missing))))
    text, head = editing.text_of(work, path, function), function.head
    found = arguments(head, head.index(name) + 1)
    assert found is not None
    end = spans(text)[found[1] - 1][0]
    editing.replace(work, path, function, f"{text[:end]}, {added}{text[end:]}")
    work.did(path, name, f"Takes `{added}` too, as {member} of {record} does in the target.")
    work.review.append(
        f"The target's callers of {member} also pass `{added}`, and {name} ignores that. Judge "
        "whether they rely on its being used."
    )


def _parameters(record: Item, member: str) -> list[tuple[str, ...]]:
    tokens = record.tokens
    starts = (at for at in range(len(tokens)) if tokens[at : at + 4] == ("(", "*", member, ")"))
    found = arguments(tokens, next(starts, len(tokens)) + 4)
    return found[0] if found else []


def _declared(parameter: Sequence[str], number: int) -> str:
    is_nameless = type_of(parameter) == tuple(parameter)
    words = [*parameter, *[f"unused_{number}"] * is_nameless]
    return editing.code(words).replace("* ", "*")
