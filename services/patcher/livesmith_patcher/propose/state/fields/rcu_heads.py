"""A new rcu_head is only needed for a grace period, so it is allocated for just that long."""

import re

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form
from livesmith_kernel.c.users import Site, Source
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, Field, Mention
from livesmith_patcher.propose.state.fields.sleeping import Context

_FREES = re.compile(r"kv?free_rcu")
_DEFERS = re.compile(r"call_rcu(_hurry)?")

_HEADER = """\
#include <linux/slab.h>

{forward}struct {name} {{
	struct rcu_head head;
	{type} *obj;
}};

/* Only for where code may sleep. It waits for memory, and so cannot fail. */
static inline void {name}_defer({type} *obj, rcu_callback_t callback)
{{
	struct {name} *carrier;

	if (!obj)
		return;
	carrier = kmalloc(sizeof(*carrier), GFP_NOIO | __GFP_NOFAIL);
	carrier->obj = obj;
	call_rcu(&carrier->head, callback);
}}

/* A callback does this once, in place of container_of(). */
static inline {type} *{name}_unwrap(struct rcu_head *head)
{{
	struct {name} *carrier = container_of(head, struct {name}, head);
	{type} *obj = carrier->obj;

	kfree(carrier);
	return obj;
}}
"""
_FREE = """
static inline void {name}_free(struct rcu_head *head)
{{
	kvfree({name}_unwrap(head));
}}
"""


def is_only_deferring(field: Field) -> bool:
    """Whether each use starts a grace period, or is a callback's one way back to the object."""
    if field.member.type.canonical not in ("struct callback_head", "struct rcu_head"):
        return False
    if not all(map(_role, field.mentions)):
        return False
    callbacks = {m.call.arguments[-1].lstrip("&") for m in _doing(field, "defer") if m.call}
    return sorted(m.function for m in _doing(field, "take")) == sorted(callbacks)


def _doing(field: Field, role: str) -> list[Mention]:
    return [mention for mention in field.mentions if _role(mention) == role]


def _role(mention: Mention) -> str | None:
    call = mention.call
    if call and mention.access.form is Form.NAMED and call.arguments[-1] == mention.access.member:
        return "free" if _FREES.fullmatch(call.name) else "take" * (call.name == "container_of")
    call = mention.operation
    return "defer" if call and _DEFERS.fullmatch(call.name) else None


def carry(accessors: Accessors, added: AddedFields) -> None:
    candidate, [field] = accessors.candidate, added.fields
    deferring = _doing(field, "free") + _doing(field, "defer")
    _demand_sleeping(Source(candidate.tree), added, deferring)
    name = added.identifier("rcu")
    template = _HEADER + _FREE * bool(_doing(field, "free"))
    accessors.header(
        name,
        f"Stands in for {field.name} of {added.type}, until the grace period is over.",
        template.format(name=name, type=added.type, forward=added.forward),
    )
    for mention in field.mentions:
        call, path, role = mention.call, mention.path, _role(mention)
        assert call is not None
        start, first, editor = call.span[0], call.spans[0], accessors.editor(path)
        if role == "take":
            editor.splice((start, first[0]), f"{name}_unwrap(")
            editor.splice((first[1], call.span[1]), ")")
            candidate.declare(
                f"container_of($1, {', '.join(call.arguments[1:])})", f"{name}_unwrap($1)"
            )
        elif role == "free":
            editor.splice((start, first[0]), f"{name}_defer(")
            editor.splice(call.spans[1], f"{name}_free")
            candidate.declare(f"{call.name}($1, {field.name})", f"{name}_defer($1, {name}_free)")
        else:
            editor.splice((start, first[1]), f"{name}_defer({mention.pointer}")
            candidate.declare(f"{call.name}(&$1->{field.name}, $2)", f"{name}_defer($1, $2)")
        accessors.include(path, start, name)
    for path in sorted({accessors.home([mention.path]) for mention in deferring}):
        accessors.step(path, "post_unpatch", "rcu_barrier();", callbacks.BARRIER)
        accessors.hold(path)
    functions = ", ".join(sorted({mention.function for mention in deferring}))
    candidate.note_edit(
        added.path, None, f"Allocate {field.name} of {added.type} only when it is needed."
    )
    candidate.reasons.append(
        f"{field.name} holds nothing until {functions} defers with it, so objects that predate "
        "the patch need none. Unloading waits for the callbacks with rcu_barrier()."
    )
    candidate.review.append(
        f"{functions} now allocates 24 bytes for each {added.type} that it gives up, and waits "
        "if memory is short. Its source, or that of its callers or callees, shows by the names of "
        "the calls that it may sleep. Check that it does not run in atomic context or in reclaim."
    )


def _demand_sleeping(source: Source, added: AddedFields, deferring: list[Mention]) -> None:
    for mention in deferring:
        if not Context(source, Site(mention.path, mention.item)).may_sleep(mention.last):
            raise Refused(
                f"{mention.quote} needs memory for the new {mention.access.member} of "
                f"{added.type}, and nothing shows that it may sleep. An allocation could fail "
                "there, and the object would never be freed."
            )
