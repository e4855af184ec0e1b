"""A Kconfig option that the target has under another name."""

import re
from collections.abc import Iterator

from livesmith_kernel.c.api_history import Entry, history
from livesmith_kernel.c.types.diagnostics import Problem
from livesmith_patcher.propose.backport.compiling.errors import Edit, Mismatch


def older_option(mismatch: Mismatch) -> Iterator[Edit]:
    """Only one that is on: under any other, the fix would be compiled out without a word."""
    name = mismatch.error.symbol
    if mismatch.error.problem is not Problem.NO_OPTION:
        return
    known = [Entry(upstream=a, target=b).rule("conditional") for a, b in history().options.items()]
    for rule in (*known, *mismatch.remembered("conditional")):
        if rule.upstream == name and rule.target in mismatch.tree.target.config:
            text = re.sub(rf"\b{name}\b", rule.target, mismatch.text)
            yield Edit(text, f"Test {rule.target} for {name}.", rule)
