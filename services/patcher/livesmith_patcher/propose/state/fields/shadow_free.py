"""Frees a shadow variable with its object, and wherever a new object takes the same address."""

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Use
from livesmith_kernel.c.users import Site, Source, Standing
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import AddedFields
from livesmith_patcher.propose.state.fields.lifetimes import Event, Holder, Lifetime, Stage
from livesmith_patcher.propose.state.fields.shadow_access import destroys
from livesmith_runtime.text import first_few

MAX_FUNCTIONS = 16
# It needs no type, so that any file can include it.
_HEADER = """\
extern const unsigned long livesmith_own_id;
#define {id} {number}

void *klp_shadow_get(void *obj, unsigned long id);
void klp_shadow_free(void *obj, unsigned long id, void (*destruct)(void *, void *));
{prototype}
static inline void {name}_free(const void *obj)
{{
	if (obj && klp_shadow_get((void *)obj, {id}))
		klp_shadow_free((void *)obj, {id}, {destructor});
}}

/* Each gives back the pointer: to the object, or to one that has it as a member. */
#define {name}_forget(pointer) \\
	({{ typeof(pointer) livesmith_obj = (pointer); {name}_free(livesmith_obj); livesmith_obj; }})
#define {name}_forget_in(pointer, type, member) \\
	({{ typeof(pointer) livesmith_obj = (pointer); \\
		{name}_free(livesmith_obj ? &((type *)livesmith_obj)->member : NULL); livesmith_obj; }})
"""


def free_with_objects(
    accessors: Accessors, added: AddedFields, life: Lifetime, number: str, destructor: str | None
) -> None:
    """Raises Refused if a new object could find the values of one that is gone."""
    name, source = added.identifier("shadow"), Source(accessors.candidate.tree)
    prototype = f"void {destructor}(void *obj, void *data);\n" if destructor else ""
    words = {"name": name, "id": name.upper(), "number": number, "prototype": prototype}
    body = _HEADER.format(destructor=destructor or "NULL", **words)
    accessors.header(f"{name}_id", f"Frees the shadow variable of a {added.type}.", body)
    hooked = [] if life.is_seen_freed else _free_after_destructors(accessors, added)
    for event in sorted(life.events, key=lambda event: event.stage is Stage.MADE):
        site, holder = event.site, event.holder
        is_edited = any((m.path, m.function) == site.key for m in added.mentions)
        if event.stage is Stage.MADE and _sets_all(added, event) and hooked:
            continue
        is_full = len({done.site for done in hooked} | {site}) > MAX_FUNCTIONS
        if is_full or not (is_edited or source.standing(site) is Standing.REPLACEABLE):
            continue
        before, after = f"{name}_forget(", ")"
        if holder.route:
            before, after = f"{name}_forget_in(", f", {holder.type}, {'.'.join(holder.route)})"
        accessors.editor(site.path).wrap(event.span, before, after)
        accessors.include(site.path, event.span[0], f"{name}_id")
        accessors.candidate.declare("$1", f"{before}$1{after}")
        hooked.append(event)
    _report(accessors, added, life, hooked)


def _free_after_destructors(accessors: Accessors, added: AddedFields) -> list[Event]:
    """Where the fix destroys its one field, the shadow variable holds nothing any more."""
    name, found = added.identifier("shadow"), []
    for mention in filter(destroys, added.mentions if len(added.fields) == 1 else ()):
        if (call := mention.operation) and call.stands_alone:
            end = call.text.spans[call.last + 1][1]
            accessors.editor(mention.path).insert(end, f" {name}_free({mention.pointer});")
            accessors.candidate.declare("", f"{name}_free($1)")
            site, holder = Site(mention.path, mention.item), Holder(added.type, added.path)
            found.append(Event(Stage.FREED, site, holder, call.span))
    return found


def _sets_all(added: AddedFields, event: Event) -> bool:
    return all(
        any(m.function == event.site.name and m.access.use is Use.WRITE for m in field.mentions)
        for field in added.fields
    )


def _report(accessors: Accessors, added: AddedFields, life: Lifetime, hooked: list[Event]) -> None:
    candidate, names, ends = accessors.candidate, added.names, (Stage.FREED, Stage.FREED_LATER)
    freeing = [event for event in hooked if event.stage in ends]
    made = [event for event in life.events if event.stage is Stage.MADE]
    unhooked = [event for event in life.events if event.stage in ends and event not in hooked]
    unfreed = {event.holder.type for event in made} - {event.holder.type for event in freeing}
    missed = [f"{event.site.name} frees one and cannot be replaced" for event in unhooked]
    missed += [*life.unfollowed, *(f"nothing was found to free a {one}" for one in sorted(unfreed))]
    if life.on_stack:
        raise Refused(
            f"{life.on_stack[0]} has a {added.type} on its stack, where the next one "
            f"would inherit {names}."
        )
    if missed or not freeing:
        why = first_few(list(dict.fromkeys(missed)), 3) or "nothing was found to free one"
        if not made or any(e not in hooked and not _sets_all(added, e) for e in made):
            raise Refused(
                f"A {added.type} may go without its shadow variable: {why}. Nor can that be "
                f"dropped where one is allocated, so a new object could inherit {names}."
            )
        candidate.review.append(
            f"A {added.type} may go without its shadow variable: {why}. That then stays until "
            f"unloading, or until {first_few(sorted(life.makers), 8)} allocates another at the "
            f"same address. One that is allocated elsewhere would inherit {names}."
        )
    if freeing:
        candidate.reasons.append(
            f"The shadow variable with {names} is freed in "
            f"{first_few(sorted({event.site.name for event in freeing}), 8)}, and on unloading."
        )
    if later := [event.site.name for event in hooked if event.stage is Stage.FREED_LATER]:
        candidate.review.append(
            f"{later[0]} frees the shadow variable a grace period before its {added.type}. "
            f"An RCU reader that comes in between finds {names} as in a new object."
        )
    if life.copies:
        candidate.review.append(
            f"{names} does not go along with a {added.type} where {first_few(life.copies, 3)}. The "
            "copy keeps what it had, or starts anew."
        )
