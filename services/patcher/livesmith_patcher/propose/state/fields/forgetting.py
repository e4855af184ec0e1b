"""Frees a shadow variable with its object, and wherever a new object takes the same address."""

from livesmith_kernel.c.types.model import Use
from livesmith_kernel.c.users import Source, Standing
from livesmith_patcher.propose.state.fields.edits import Edits
from livesmith_patcher.propose.state.fields.gained import Gain
from livesmith_patcher.propose.state.fields.lifetimes import Event, Lifetime, Stage

MAX_FUNCTIONS = 16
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
	({{ typeof(pointer) livesmith_it = (pointer); {name}_free(livesmith_it); livesmith_it; }})
#define {name}_forget_in(pointer, type, member) \\
	({{ typeof(pointer) livesmith_it = (pointer); \\
		{name}_free(livesmith_it ? &((type *)livesmith_it)->member : NULL); livesmith_it; }})
"""


def forget(
    edits: Edits, gain: Gain, life: Lifetime, name: str, number: str, destructor: str | None
) -> list[Event]:
    """Returns the events that now do. The header needs no type, so that any file can include it."""
    header, source = f"{name}_id", Source(edits.work.tree)
    prototype = f"void {destructor}(void *obj, void *data);\n" if destructor else ""
    edits.header(
        header,
        f"Frees the shadow variable of a {gain.type}.",
        _HEADER.format(
            name=name,
            id=name.upper(),
            number=number,
            prototype=prototype,
            destructor=destructor or "NULL",
        ),
    )
    hooked: list[Event] = []
    for event in sorted(life.events, key=lambda event: event.stage is Stage.MADE):
        site = event.site
        is_edited = any((m.path, m.function) == site.key for m in gain.mentions)
        if event.stage is Stage.MADE and sets_all(gain, event) and hooked:
            continue
        is_full = len({done.site for done in hooked} | {site}) > MAX_FUNCTIONS
        if is_full or not (is_edited or source.standing(site) is Standing.REPLACEABLE):
            continue
        edits.wrap(site.path, event.span, *_wrapping(edits, event, name))
        edits.include(site.path, event.span[0], header)
        hooked.append(event)
    return hooked


def sets_all(gain: Gain, event: Event) -> bool:
    return all(
        any(m.function == event.site.name and m.access.use is Use.WRITE for m in field.mentions)
        for field in gain.fields
    )


def _wrapping(edits: Edits, event: Event, name: str) -> tuple[str, str]:
    holder = event.holder
    if event.stage is Stage.ON_STACK:
        return "", f" __attribute__((cleanup({name}_free)))"
    before, after = f"{name}_forget(", ")"
    if holder.route:
        before, after = f"{name}_forget_in(", f", {holder.type}, {'.'.join(holder.route)})"
    if event.through:
        pointer = edits.work.read(event.site.path)[slice(*event.span)]
        return f"({before}{event.through}({pointer}){after}, ", ")"
    return before, after
