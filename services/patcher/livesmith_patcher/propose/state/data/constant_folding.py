"""Where gcc can follow the address of a constant, it compiles in values that no switch reaches."""

from collections.abc import Sequence

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.tokens import calls
from livesmith_kernel.c.users import Site, words
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_runtime.text import first_few


def doubts(candidate: Candidate, name: str, takers: Sequence[Site]) -> list[str]:
    """`takers` take the table's address, in its own file."""
    functions = [user for user in takers if user.item.kind is Kind.FUNCTION]
    if not (folding := [user.name for user in functions if _stays_in_sight(candidate, user, name)]):
        return []
    return [
        f"{first_few(folding, 4)} keeps the address of {name} in a variable, or hands it to code "
        "that is compiled with it. gcc may have put the old values there, and that code would not "
        "see the fix's. Look at its disassembly."
    ]


def _stays_in_sight(candidate: Candidate, user: Site, name: str) -> bool:
    tokens, scope = tuple(words(user.item)), Scope(candidate.target, user.path)
    for at in (at for at, token in enumerate(tokens) if token == name):
        start = at - (tokens[at - 1] == "&")
        if tokens[start - 1] == "=" and tokens[start - 3] not in (".", "->"):
            return True
    return any(
        item.kind is Kind.FUNCTION
        for callee, arguments in calls(tokens)
        if any(argument in (("&", name), (name,)) for argument in arguments)
        for _, item in scope.definitions(callee)
    )
