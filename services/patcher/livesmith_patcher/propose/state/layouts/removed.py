"""A member that the fixed code no longer uses is still set up and torn down, for old code."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_kernel.c.statements import Form as Shape
from livesmith_kernel.c.statements import Statement, is_declaration, owner, statements
from livesmith_kernel.c.tokens import is_name, tokenize
from livesmith_kernel.c.types.model import Access, Form, Member, Use
from livesmith_kernel.c.types.written import written
from livesmith_kernel.patch import split_lines
from livesmith_patcher.propose.state.layouts.difference import Difference, functions
from livesmith_patcher.propose.state.layouts.originals import Originals
from livesmith_patcher.propose.state.layouts.stores import store_at
from livesmith_patcher.propose.state.work import Work
from livesmith_runtime.text import first_few

_SETS_UP = re.compile(r"(?i)(^|_)(init|setup)(_|$)")
_STOPS = re.compile(
    r"(cancel|flush|disable)_\w*work\w*|(del_timer|timer_delete|timer_shutdown)\w*|hrtimer_cancel"
    r"|tasklet_kill|irq_work_sync|\w+_(destroy|exit|purge)|destroy_\w+|cleanup_srcu_struct"
)
_FREES = re.compile(
    r"k?v?free(_sensitive|_const|_percpu|_skb)?|\w+_free|free_\w+|destroy_workqueue"
)
_QUEUES = re.compile(r"(queue|schedule|mod)_\w*work|(add|mod)_timer|hrtimer_start|tasklet_\w*sched")
_ALLOCATES = re.compile(r"\w*(alloc|dup)\w*\s*\(")
_CONSTANT = re.compile(r"[-~(\s]*(\d\w*|[A-Z_][A-Z\d_]*|true|false)[)\s]*")
_CONSTRUCTOR = re.compile(r"(^|_)(init|alloc|create|new|setup|probe|open|clone|dup)(_|$)")
_EXITS = ("goto", "return")


@dataclass(frozen=True)
class _Lines:
    """Whole statements of the target, by their line numbers."""

    path: str
    first: int
    last: int


def keep_upkeep(work: Work, abandoned: Sequence[tuple[Difference, Member, list[Access]]]) -> None:
    """Each member comes with its uses in the target."""
    originals, plans = Originals(work), []
    for difference, member, accesses in abandoned:
        wanted = _upkeep(work, member, accesses)
        placed = {a: found for a in wanted if (found := _statement(work, a)) and _fits(work, found)}
        if any(a not in placed and not is_teardown(a) for a in wanted):
            placed = {a: found for a, found in placed.items() if not is_teardown(a)}
        plans.append((difference, member, accesses, placed))
        for lines in placed.values():
            used = {token for token, _ in tokenize("".join(_old(work, lines))) if is_name(token)}
            originals.need(used)
            # A handler that finds its object through the old member must go on doing so.
            for name in used & {a.function for a in accesses if a.form is Form.NAMED}:
                originals.fork(name)
    originals.rename()
    for lines in sorted(
        {x for *_, placed in plans for x in placed.values()}, key=lambda x: x.first
    ):
        if text := _with(work, lines):
            work.write(lines.path, text)
    originals.restore()
    staying = {site.name for site in (*originals.back, *originals.forked)}
    for difference, member, accesses, placed in plans:
        difference.did(placed, f"Still sets up or tears down {difference.label(member)}.")
        _report(work, difference, member, accesses, placed)
    if originals.forked or originals.back:
        work.review.append(
            f"The old {first_few(sorted(staying), 8)} stay unfixed, for work, timers and tables "
            "that old code has set up. What was queued before the patch was loaded still runs "
            "them, beside the fixed code and without its rules."
        )


def can_put_back(work: Work, access: Access) -> bool:
    """Whether the target's statement with this use has a place in the fixed code."""
    return not access.in_macro and bool((found := _statement(work, access)) and _fits(work, found))


def put_back_statements(work: Work, accesses: Sequence[Access]) -> bool:
    """Whether all of them went back."""
    found = {lines for access in accesses if (lines := _statement(work, access))}
    for lines in sorted(found, key=lambda lines: lines.first):
        if (text := _with(work, lines)) is None:
            return False
        work.write(lines.path, text)
    return True


def _report(
    work: Work,
    difference: Difference,
    member: Member,
    accesses: list[Access],
    placed: dict[Access, _Lines],
) -> None:
    label, text = difference.label(member), work.target.read
    if placed:
        work.proven.append(
            f"{label} stays, and so does its set-up and teardown in {functions(placed)}."
        )
    if kept := [access for access in placed if is_teardown(access)]:
        work.review.append(
            f"The fix drops {first_few(sorted({a.call or '' for a in kept}), 4)} of {label} from "
            f"{functions(kept)}, and the rewrite keeps it for objects that old code has used. "
            "Judge whether that call is itself the flaw."
        )
    rest = [
        access
        for access in accesses
        if access.use is not Use.UNEVALUATED and access.form is not Form.NAMED
        if not any(
            lines.path == access.path
            and lines.first <= written(text(access.path) or "").line(access.span[0]) <= lines.last
            for lines in placed.values()
        )
    ]
    calls = sorted({access.call for access in rest if access.call and access.use is Use.ADDRESS})
    changing = [access for access in rest if access.use is not Use.READ or is_teardown(access)]
    if calls and all("lock" in call for call in calls):
        work.review.append(
            f"New code no longer takes {label}. While the patch is being loaded or unloaded, a "
            f"task in the old {functions(rest)} relies on it, and does not keep new code out."
        )
    elif calls and all(_QUEUES.match(call) for call in calls):
        work.review.append(
            f"New code no longer starts {label}, as {functions(rest)} did. One that old code has "
            "started still runs once after the patch is loaded."
        )
    elif changing:
        how = f" ({first_few(calls, 5)})" if calls else ""
        work.review.append(
            f"New code no longer keeps up {label}, as {functions(changing)} did{how}. It ignores "
            "what old code left there, so what that links to or owns is not released. After "
            "unloading, old code finds it stale, or unset in objects made meanwhile."
        )
    elif rest:
        work.review.append(
            f"New code no longer reads {label}, as {functions(rest)} did. Judge whether objects "
            "that predate the patch hold something there that it now looks for elsewhere."
        )


def is_teardown(access: Access) -> bool:
    call = access.call or ""
    return bool(_STOPS.fullmatch(call) or _FREES.fullmatch(call))


def _upkeep(work: Work, member: Member, accesses: list[Access]) -> list[Access]:
    """Those that are safe without the rest of the old code."""
    accesses = [access for access in accesses if not access.in_macro]
    values = {}
    for access in accesses:
        store = store_at(text := work.target.read(access.path) or "", access)
        if store and store.value and not store.operator:
            values[access] = text[slice(*store.value)]
    # A pointer that comes from elsewhere may have a new owner, who frees it.
    is_owned = all(_CONSTANT.fullmatch(v) or _ALLOCATES.match(v) for v in values.values())
    making = [a for a in values if _is_constructor(work, a)]
    frees = [
        a for a in accesses if is_teardown(a) and (a.use is Use.ADDRESS or (is_owned and making))
    ]
    return [
        access
        for access in accesses
        if access.form is Form.DESIGNATOR
        or access in frees
        or (access.use is Use.ADDRESS and _SETS_UP.search(access.call or ""))
        or (
            access.use is Use.ADDRESS
            and (access.call or "").endswith("_set")
            and _is_constructor(work, access)
        )
        or (
            access in making and (not re.search(r"\w\s*\(", values[access]) or (frees and is_owned))
        )
        or (values.get(access) == "NULL" and any(a.function == access.function for a in frees))
    ]


def _is_constructor(work: Work, access: Access) -> bool:
    text = work.target.read(access.path) or ""
    item, base = written(text).item(access.span[0]), text[slice(*access.base or (0, 0))]
    allocated = rf"(^| ){re.escape(base)} = \w*alloc"
    return bool(
        _CONSTRUCTOR.search(access.function)
        or (item and re.search(allocated, " ".join(item.tokens)))
    )


def _old(work: Work, lines: _Lines) -> list[str]:
    return split_lines(work.target.read(lines.path) or "")[lines.first - 1 : lines.last]


def _statement(work: Work, access: Access) -> _Lines | None:
    """With the test of the member that guards it, or that follows it to handle a failure."""
    text = work.target.read(access.path) or ""
    found, line = statements(text), written(text).line(access.span[0])
    around = [i for i, s in enumerate(found) if s.first_line <= line <= s.last_line]
    if not around:
        return None
    first = last = next((i for i in around if access.member in found[i].tokens), around[-1])
    while (above := found[first].path[-1:]) and _tests(found[above[0]], access.member):
        first = above[0]
    result = found[last].tokens[0] if found[last].tokens[1:2] == ("=",) else access.member
    heads = (
        {first, last + 1} if last + 1 < len(found) and _tests(found[last + 1], result) else {first}
    )
    last = max(i for i, s in enumerate(found) if i == last or i in heads or heads & set(s.path))
    inside = [s for s in found[first : last + 1] if s.form is Shape.SIMPLE]
    if any(
        access.member not in s.tokens and s.tokens[0] not in _EXITS and "ENOMEM" not in s.tokens
        for s in inside
    ):
        return None
    lines, end = split_lines(text), found[last].last_line
    while (body := "".join(lines[found[first].first_line - 1 : end])).count("{") > body.count(
        "}"
    ) and end < len(lines):
        end += 1
    return _Lines(access.path, found[first].first_line, end)


def _tests(statement: Statement, name: str) -> bool:
    return statement.tokens[:1] == ("if",) and name in statement.tokens


def _fits(work: Work, lines: _Lines) -> bool:
    return _with(work, lines) is not None


def _with(work: Work, lines: _Lines) -> str | None:
    """The file with these lines where they were, if they mean the same there."""
    before, now = work.target.read(lines.path) or "", work.read(lines.path)
    old, new = split_lines(before), split_lines(now)
    own = [s for s in statements(before) if lines.first <= s.first_line <= lines.last]
    if _context(before, own[0]) in (
        _context(now, s) for s in statements(now) if s.tokens == own[0].tokens
    ):
        return now
    for tag, start, end, at, stop in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if not start < lines.first <= end:
            continue
        for place in dict.fromkeys(
            (at, stop) if tag != "equal" else (at + lines.first - 1 - start,)
        ):
            text = "".join(new[:place] + _old(work, lines) + new[place:])
            if _means_the_same(before, own, now, text, place, lines.last - lines.first + 1):
                return text
    return None


def _means_the_same(
    before: str, own: list[Statement], now: str, text: str, at: int, count: int
) -> bool:
    """Under the same conditions, reachable, with its locals and labels, and disturbing nothing."""
    found = statements(text)
    put = [s for s in found if at < s.first_line <= at + count]
    rest = [s for s in found if s not in put]
    if [_context(text, s) for s in put] != [_context(before, s) for s in own]:
        return False
    near = [
        (s, t) for s, t in zip(rest, statements(now), strict=False) if abs(s.first_line - at) < 50
    ]
    if len(rest) != len(statements(now)) or any(
        _context(text, s) != _context(now, t) for s, t in near
    ):
        return False
    previous = found[found.index(put[0]) - 1]
    if previous.tokens[:1] and previous.tokens[0] in _EXITS and previous.path == put[0].path:
        return False
    used = {token for statement in own for token in statement.tokens}
    return not (_locals(before, own[0]) & used) - _locals(text, put[0])


def _context(text: str, statement: Statement) -> tuple[object, ...]:
    """What it says, in which function, and under which conditions."""
    found = statements(text)
    above = [found[i].tokens for i in statement.path[1:] if i >= 0]
    function = owner(found, statement.path[0] + 1) if statement.path else None
    return statement.tokens, (function or "").removeprefix("livesmith_"), above


def _locals(text: str, statement: Statement) -> set[str]:
    """The parameters, labels and earlier variables of the function around a statement."""
    found, names = statements(text), set()
    for index, other in enumerate(found):
        if statement.path[:1] not in (other.path[:1], (index,)):
            continue
        if other.form is Shape.LABEL:
            names.add(other.tokens[0])
        elif other.first_line < statement.first_line and (
            other.form is Shape.OPENING or is_declaration(other)
        ):
            names.update(
                re.findall(r"[\w*,] (\w+)(?= [,=)\[]|$)", " ".join(other.tokens).split(" = ")[0])
            )
    return names
