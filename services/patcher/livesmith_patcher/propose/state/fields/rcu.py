"""A new rcu_head is only needed for a grace period, so it is allocated for just that long."""

import re

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form
from livesmith_kernel.c.users import Source
from livesmith_patcher.propose.state.fields.calls import plain
from livesmith_patcher.propose.state.fields.edits import Edits
from livesmith_patcher.propose.state.fields.gained import Field, Gain, Mention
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
static inline void {name}_call({type} *obj, rcu_callback_t callback)
{{
	struct {name} *carrier;

	if (!obj)
		return;
	carrier = kmalloc(sizeof(*carrier), GFP_NOIO | __GFP_NOFAIL);
	carrier->obj = obj;
	call_rcu(&carrier->head, callback);
}}

/* A callback does this once, in place of container_of(). */
static inline {type} *{name}_take(struct rcu_head *head)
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
	kvfree({name}_take(head));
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


def carry(edits: Edits, gain: Gain, field: Field) -> None:
    work, gain = edits.work, gain.only([field])
    deferring = _doing(field, "free") + _doing(field, "defer")
    _demand_sleeping(Source(work.tree), gain, deferring)
    name = gain.name("rcu")
    template = _HEADER + _FREE * bool(_doing(field, "free"))
    edits.header(
        name,
        f"Stands in for {field.name} of {gain.type}, until the grace period is over.",
        template.format(name=name, type=gain.in_c, forward=gain.forward),
    )
    for mention in field.mentions:
        call, path, role = mention.call, mention.path, _role(mention)
        assert call is not None
        start, first = call.span[0], call.spans[0]
        if role == "take":
            edits.replace(path, (start, first[0]), f"{name}_take(")
            edits.replace(path, (first[1], call.span[1]), ")")
        elif role == "free":
            edits.replace(path, (start, first[0]), f"{name}_call(")
            edits.replace(path, call.spans[1], f"{name}_free")
        else:
            pointer = plain(mention.access.pointer(mention.text.text))
            edits.replace(path, (start, first[1]), f"{name}_call({pointer}")
        work.superseded.add(call.name)
        edits.include(path, start, name)
    for path in sorted({edits.home([mention.path]) for mention in deferring}):
        edits.step(path, "post_unpatch", "rcu_barrier();", "rcu_barrier")
        edits.hold(path)
    functions = ", ".join(sorted({mention.function for mention in deferring}))
    work.did(gain.path, None, f"Allocate {field.name} of {gain.type} only when it is needed.")
    work.proven.append(
        f"{field.name} holds nothing until {functions} defers with it, so objects that predate "
        "the patch need none. Unloading waits for the callbacks with rcu_barrier()."
    )
    work.review.append(
        f"{functions} now allocates 24 bytes for each {gain.type} that it gives up, and waits "
        "if memory is short. Its source and its callers' show that it may sleep, going by the "
        "names of what they call. Check that it does not run in atomic context or in reclaim."
    )


def _demand_sleeping(source: Source, gain: Gain, deferring: list[Mention]) -> None:
    for mention in deferring:
        context = Context.of(source, mention)
        if not (context and context.may_sleep(mention.text.index(mention.access.span[0]))):
            raise Refused(
                f"{mention.quote} needs memory for the new {mention.access.member} of {gain.type}, "
                "and nothing shows that it may sleep. An allocation could fail there, and the "
                "object would never be freed."
            )
