"""A livepatch can neither add a trace event nor change one, so no code fires such an event.

That also deals with a flaw in the event itself: its code cannot be replaced, and never runs.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.name_search import pasting
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import code_of
from livesmith_kernel.c.tokens import arguments, calls, is_name, spans
from livesmith_kernel.c.users import NOT_A_USE, Site, names
from livesmith_patcher.propose.state.candidate import Candidate, sites_spelling
from livesmith_patcher.propose.state.interfaces.trace_headers import TraceHeader, is_trace_header
from livesmith_runtime.text import first_few

MAX_CALLERS = 60
_SUFFIXES = ("", "_enabled", "_rcuidle")
# An argument with one of these stays: it may have an effect, or is an error code.
_MATTERS = re.compile(r"\+\+|--|([-+*/%&|^]|<<|>>)?=|E[A-Z0-9]{2,}")


def silence_events(candidate: Candidate) -> None:
    for header in candidate.tree.changed:
        if is_trace_header(header, candidate.read(header)):
            _silence_those_of(candidate, header)


def _silence_those_of(candidate: Candidate, header: str) -> None:
    was, now = TraceHeader(candidate.target.read(header) or ""), TraceHeader(candidate.read(header))
    old, new = was.events(), now.events()
    added = sorted(new.keys() - old.keys())
    changed = sorted(name for name in new.keys() & old.keys() if new[name] != old[name])
    if old == new:
        return
    _restore(candidate, header, was, now)
    candidate.note_edit(header, None, "Keeps the target's trace events.")
    if removed := sorted(old.keys() - new.keys()):
        candidate.reasons.append(
            f"The trace events {first_few(removed, 6)} stay, and nothing fires them."
        )
    if added:
        callers = _silence(candidate, header, added, is_new=True)
        where = f", with their calls in {first_few(callers, 6)}" if callers else ""
        candidate.review.append(
            f"A livepatch cannot add a trace event, so these are left out{where}: "
            f"{first_few(added, 6)}. Judge whether a tool on your hosts needs them."
        )
    if changed:
        if not (callers := _silence(candidate, header, changed, is_new=False)):
            raise Refused(f"The fix changes the trace event {changed[0]}, and no call was found.")
        candidate.review.append(
            f"A livepatch cannot change a trace event, so the fix's change to "
            f"{first_few(changed, 6)} is not in the module. Instead, the calls in "
            f"{first_few(callers, 6)} are left out, and the old event's code does not run from "
            "there. Judge whether a tracer or a BPF program on your hosts needs the event, and "
            "whether a module from outside the tree fires it."
        )


def _restore(candidate: Candidate, header: str, was: TraceHeader, now: TraceHeader) -> None:
    before, editor = candidate.target.read(header), Editor(candidate.read(header))
    gone = []
    for change in changes(before, candidate.read(header)):
        if change.new and change.new in now.parts:
            old = candidate.original_text(header, change.old) if change.old else ""
            editor.replace(change.new, old)
        elif change.old and not change.new and change.old in was.parts:
            gone.append(change.old)
    candidate.write(header, editor.text)
    for item in gone:
        candidate.put_back(header, item)
    rest = changes(before, candidate.read(header))
    forward = (c.item.tokens == ("struct", *c.item.name.split()[-1:], ";") for c in rest)
    if before is not None and all(forward):
        candidate.write(header, before)


def _silence(
    candidate: Candidate, header: str, events: Collection[str], *, is_new: bool
) -> list[str]:
    """Gives the functions that fired one."""
    fired = {f"trace_{event}{suffix}" for event in events for suffix in _SUFFIXES}
    users: dict[Site, None] = {}
    for event in events:
        if listener := next(
            sites_spelling(candidate.tree, f"register_trace_{event}", header), None
        ):
            raise Refused(f"{listener} listens to the trace event {event}, which the fix alters.")
        if not is_new and (path := pasting(candidate.target, f"trace_{event}", header)):
            raise Refused(f"A macro in {path} may fire the trace event {event}.")
        for name in (f"trace_{event}{suffix}" for suffix in _SUFFIXES):
            users |= dict.fromkeys(sites_spelling(candidate.tree, name, header))
    callers = [site for site in users if site.item.kind is not Kind.DECLARATION]
    if len(callers) > MAX_CALLERS:
        raise Refused(f"More than {MAX_CALLERS} functions fire a trace event that the fix alters.")
    for site in sorted(callers, key=lambda site: -site.item.first_line):
        text = _without_calls(candidate.text_of(site.path, site.item), fired)
        if left := fired & {name for item in outline(text) for name in names(item)}:
            raise Refused(f"{site} uses {min(left)} in a macro, or other than by a call.")
        candidate.replace(site.path, site.item, text)
        called = sorted(fired & names(site.item))
        candidate.note_edit(site.path, site.name, f"Does not call {first_few(called, 6)}.")
    candidate.superseded |= fired
    for path in candidate.sources if is_new else ():
        for item in reversed(candidate.items(path)):
            if item.name.startswith("EXPORT_TRACEPOINT_SYMBOL") and names(item) & set(events):
                candidate.replace(path, item, "")
    return [site.name for site in callers]


def _without_calls(text: str, fired: Collection[str]) -> str:
    """With as many lines as before."""
    places = spans(text)
    tokens = [text[start:end] for start, end in places]
    found = [
        (at, *call)
        for at, token in enumerate(tokens)
        if token in fired and (call := arguments(tokens, at + 1))
    ]
    inside = {index for at, _, end in found for index in range(at, end)}
    elsewhere = Counter(
        token
        for index, token in enumerate(tokens)
        if index not in inside and tokens[index - 1] not in NOT_A_USE
    )
    for at, given, end in reversed(found):
        kept = [f"(void)({code_of(one)})" for one in given if _stays(one, elsewhere)]
        is_test = tokens[at].endswith("_enabled") and not any(given)
        new = "false" if is_test else ", ".join(kept) or "(void)0"
        closed = tokens[end : end + 1] == [";"]
        start, stop = places[at][0], places[end - 1 + closed][1]
        new += f"{';' * closed} /* no {tokens[at]} in a livepatch */"
        text = text[:start] + new + "\n" * text.count("\n", start, stop) + text[stop:]
    return text


def _stays(argument: Sequence[str], elsewhere: Counter[str]) -> bool:
    """Also if it has a variable that would be unused without it."""
    return any(calls(argument)) or any(
        _MATTERS.fullmatch(token) or (is_name(token) and elsewhere[token] == 1)
        for token in argument
    )
