"""The way back from a field in a shadow variable to its object, for macros that name the field."""

import re

from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.state.fields.edits import Edits
from livesmith_patcher.propose.state.fields.gained import Gain, Mention

# Each takes a pointer, a type and a member.
_ENTRY = re.compile(r"container_of\w*|(h?list|llist|rb)_(first_|last_)?entry(_or_null|_safe)?")
_FROM = ("from_timer", "from_tasklet", "from_work")
_LOOP = re.compile(r"(h?list)_for_each_entry((?:_safe)?(?:_reverse)?|_rcu)")

OWNER = """\
static inline {type} *{name}_owner(const struct {name} *shadow)
{{
	return shadow ? shadow->livesmith_owner : NULL;
}}
"""
# It holds the next node before the body runs, or asks for it afterwards.
_LOOP_MACRO = """\
#define {macro}(pos, {spare}head, member, ...) \\
	for (struct {node} *livesmith_at = {first}{declared}; \\
		{more} && ({held}pos = {name}_owner(container_of(livesmith_at, struct {name}, member))); \\
		livesmith_at = {advance})
"""


def lead_back(edits: Edits, gain: Gain, mention: Mention, name: str) -> str:
    """Returns what the header must define for it."""
    call, path = mention.call, mention.path
    if call is None or not (len(call.spans) >= 2 and call.position(mention.access.span[0])):
        raise _unknown(gain, mention)
    edits.include(path, call.span[0], name)
    if _ENTRY.fullmatch(call.name) and len(call.spans) == 3:
        edits.wrap(path, call.span, f"{name}_owner(", ")")
        edits.replace(path, call.spans[1], f"struct {name}")
    elif call.name in _FROM:
        edits.replace(path, (call.span[0], call.spans[1][0]), f"{name}_owner(container_of(")
        edits.replace(path, (call.spans[1][1], call.spans[2][0]), f", struct {name}, ")
        edits.replace(path, (call.span[1], call.span[1]), ")")
        edits.work.superseded.add(call.name)
    elif call.name == "sizeof_field":
        edits.replace(path, call.spans[0], f"struct {name}")
    elif loop := _LOOP.fullmatch(call.name):
        macro = f"{name}_{call.name}"
        edits.replace(path, call.text.spans[call.at], macro)
        edits.work.superseded.add(call.name)
        return _loop(macro, name, *loop.groups())
    else:
        raise _unknown(gain, mention)
    return ""


def _loop(macro: str, name: str, kind: str, manner: str) -> str:
    def read(pointer: str) -> str:
        return f"rcu_dereference_raw({pointer})" if manner == "_rcu" else pointer

    link, is_safe = "prev" if "reverse" in manner else "next", "safe" in manner
    following = read(f"livesmith_at->{link}")
    return _LOOP_MACRO.format(
        macro=macro,
        name=name,
        spare="n, " * is_safe,
        node="list_head" if kind == "list" else "hlist_node",
        first=read(f"(head)->{link if kind == 'list' else 'first'}"),
        declared=", *livesmith_next" * is_safe,
        more="livesmith_at != (head)" if kind == "list" else "(pos = NULL, livesmith_at)",
        held=f"(void)&(n), livesmith_next = {following}, " * is_safe,
        advance="livesmith_next" if is_safe else following,
    )


def _unknown(gain: Gain, mention: Mention) -> Refused:
    return Refused(
        f"{mention.quote} needs the place of the new {mention.access.member} within {gain.type}, "
        "and it can have none."
    )
