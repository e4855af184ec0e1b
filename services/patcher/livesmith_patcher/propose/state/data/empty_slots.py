"""A pointer in a table may become NULL only if no code can test it before and follow it after.

Stopping the CPUs does not stop a task that sleeps or is preempted between two reads. So each use
must have the value that its test has read: gcc reads once where nothing stands between the two.
"""

import re
from collections.abc import Sequence

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.types.model import Access, Form, Use
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.types.written import Written, is_callee, written
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data.initializers import Definition, Slot

_EMPTY = ((), ("NULL",))
_HINTS = ("likely", "unlikely")
_ASKS = (*_HINTS, "if", "while", "WARN_ON", "WARN_ON_ONCE", "BUG_ON")
_EXITS = ("return", "goto", "continue", "break")
_STORES = re.compile(r"[-+*/%&|^]?=|<<=|>>=|\+\+|--")


def demand_single_reads(
    candidate: Candidate,
    path: str,
    name: str,
    table: Definition,
    slots: Sequence[Slot],
    functions: Sequence[Slot],
) -> None:
    program = Program(candidate.tree)
    for slot in (slot for slot in slots if slot.old in _EMPTY or slot.new in _EMPTY):
        when = f"{name}{slot.path} would become NULL on {'un' * (slot.old in _EMPTY)}loading"
        owner, is_pointer = _member(program, path, table, slot)
        if not (is_pointer or slot in functions):
            continue
        if owner is None:
            raise Refused(f"{when}, and the code that reads it cannot be found.")
        found = program.accesses(path, owner, [slot.member])
        for use in (a for a in found if a.form is not Form.DESIGNATOR):
            if not _is_safe(written(candidate.read(use.path)), use):
                raise Refused(
                    f"{when}, and {use.function} in {use.path} does not test it right where it "
                    "uses it. A task that is between the two then would follow NULL."
                )
        candidate.reasons.append(
            f"{when}. Each use of {slot.member} of a {owner} that was found in the target "
            "directly follows its test, or is of a local copy, and so cannot meet that NULL."
        )


def _member(program: Program, path: str, table: Definition, slot: Slot) -> tuple[str | None, bool]:
    """The type that has the slot as a member, and whether the slot is a pointer."""
    found = re.search(r"\b(struct|union) \w+", " ".join(table.before))
    members = re.findall(r"\.(\w+)", slot.path)
    if not members:
        return None, "*" in table.before
    owner, kind = None, None
    inner = found[0] if found else None
    for name in members:
        record = program.record(path, inner) if inner else None
        if not (member := record and record.member(name)):
            return None, "&" in slot.old + slot.new
        owner, kind, inner = inner, member.type, member.type.record
    assert kind is not None
    if slot.path.endswith("]"):
        return None, "*" in kind.canonical
    return owner, kind.kind == "pointer"


def _is_safe(text: Written, use: Access) -> bool:
    first = text.index(use.span[0])
    last = text.index(use.span[1]) - 1
    item = text.item(use.span[0])
    if use.use in (Use.UNEVALUATED, Use.WRITE) or _is_test(text, first, last):
        return True
    if item is None or use.form is Form.NAMED:  # a macro is given the name, and may do anything
        return False
    tokens, spelled = text.tokens_of(item), text.words[first : last + 1]
    end = text.partner.get(last + 1, last) if text.word(last + 1) == "(" else last
    earlier = (
        at
        for at in range(first - 1, tokens.start, -1)
        if text.words[at : at + len(spelled)] == spelled
    )
    if (test := next(earlier, None)) and _is_test(text, test, test + len(spelled) - 1):
        return _is_straight(text, range(test + len(spelled), end), last + 1)
    local = text.word(first - 2)
    is_copied = text.word(first - 1) == "=" and text.word(last + 1) in (";", ",", ")")
    return (is_copied and is_name(local) and text.word(first - 3) not in ("->", ".")) and any(
        text.words[at] == local and _is_test(text, at, at) for at in range(last, tokens.stop)
    )


def _is_test(text: Written, first: int, last: int) -> bool:
    before, after = text.word(first - 1), text.word(last + 1)
    if after in ("(", "->", "[", "."):
        return False
    if after == "?":
        return text.word(last + 2) != ":"
    is_condition = (before, after) == ("(", ")") and text.word(first - 2) in _ASKS
    return is_condition or bool({before, after} & {"!", "&&", "||", "==", "!="})


def _is_straight(text: Written, tokens: range, own_call: int) -> bool:
    """Whether no call, loop, label or store to memory lies on the way through these tokens."""
    at = tokens.start
    while at < tokens.stop:
        word, closer = text.words[at], text.partner.get(at, at)
        if word in _EXITS and (end := text.words.index(";", at)) < tokens.stop:
            at = end
        elif word == "{" and closer < tokens.stop and _ends_in_an_exit(text, closer):
            at = closer
        elif at != own_call and _may_cause_a_new_read(text, at):
            return False
        at += 1
    return True


def _may_cause_a_new_read(text: Written, at: int) -> bool:
    word, before, earlier = text.words[at], text.word(at - 1), text.word(at - 2)
    calls = word == "(" and is_callee(before) and before not in _HINTS
    is_entry = word in ("for", "while", "do", "case") or (word == ":" and earlier in ";{}")
    stores = _STORES.fullmatch(word) and (earlier in ("->", ".", "*") or before == "]")
    return bool(calls or is_entry or stores)


def _ends_in_an_exit(text: Written, closer: int) -> bool:
    first = closer - 1
    while text.word(first - 1) not in (";", "{", "}"):
        first -= 1
    return text.word(first) in _EXITS
