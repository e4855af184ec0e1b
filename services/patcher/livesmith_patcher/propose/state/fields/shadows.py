"""Keeps fields in a shadow variable, which the kernel finds by the object's address."""

import re
import textwrap
from collections.abc import Mapping

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_contracts.base import digest
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form
from livesmith_kernel.c.users import Source, parents
from livesmith_kernel.target import VMLINUX
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.fields import hashed_locks
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, Field, Mention
from livesmith_patcher.propose.state.fields.initial_values import InitialValue
from livesmith_patcher.propose.state.fields.lifetimes import Lifetime
from livesmith_patcher.propose.state.fields.review import LINKS
from livesmith_patcher.propose.state.fields.shadow_access import Accessor, AccessorChoice
from livesmith_patcher.propose.state.fields.shadow_free import free_with_objects

# A part of vmlinux in every kernel that takes livepatches.
_ALWAYS_THERE = "kernel/livepatch/shadow.c"
# The kernel warns of an allocation that must not fail and is larger than two pages.
_MAX_BYTES = 8000
_ATOMIC = re.compile(r"atomic(64|_long)?_t")
# For what may be waiting to run: C that is true until it is over, and C that waits to be sure.
_BUSY = {
    "struct work_struct": ("work_busy(&{0})", "cancel_work_sync(&{0});"),
    "struct delayed_work": (
        "cancel_delayed_work(&{0}) || work_busy(&{0}.work)",
        "cancel_delayed_work_sync(&{0});",
    ),
    "struct timer_list": ("try_to_del_timer_sync(&{0})", "del_timer_sync(&{0});"),
    "struct hrtimer": ("hrtimer_try_to_cancel(&{0})", "hrtimer_cancel(&{0});"),
}

_ALLOCATOR = """\
void *klp_shadow_get_or_alloc(void *obj, unsigned long id, size_t size, gfp_t flags,
				int (*construct)(void *, void *, void *), void *data);
"""
_MAKE = """\
/* Only for where code may sleep. It waits for memory, and so cannot fail. */
{linkage}struct {name} *{name}_make(const {type} *obj)
{{
	return klp_shadow_get_or_alloc((void *)obj, {id}, sizeof(struct {name}),
					GFP_NOIO | __GFP_NOFAIL, {constructor}, NULL);
}}
"""
_FIND = """\
/* For any context. The shadow of NULL has the initial values, and no use of this changes those. */
static inline struct {name} *{name}_find(const {type} *obj)
{{
	return klp_shadow_get((void *)obj, {id}) ?: klp_shadow_get(NULL, {id});
}}
"""
_PEEK = """\
/* For reading, which allocates nothing. */
static inline const struct {name} *{name}_peek(const {type} *obj)
{{
	static const struct {name} zero;

	return klp_shadow_get((void *)obj, {id}) ?: (void *)&zero;
}}
"""
_OWNER = """\
static inline {type} *{name}_owner(const struct {name} *shadow)
{{
	return shadow ? shadow->livesmith_owner : NULL;
}}
"""
_DRAIN = """\
struct {name} *spare = klp_shadow_get(NULL, {id}), *shadow;
bool busy = spare;

if (!livesmith_is_last_sharer((void *){id}))
	return 0;

/* A handler may free its own shadow variable, so do not sleep on one while any is busy. */
while (busy) {{
	shadow = spare;
	busy = false;
	rcu_read_lock();
	do {{
{checks}		shadow = list_entry_rcu(shadow->livesmith_all.next, struct {name}, livesmith_all);
	}} while (shadow != spare);
	rcu_read_unlock();
	if (busy)
		schedule_timeout_uninterruptible(1);
}}
for (shadow = spare; shadow; shadow = shadow == spare ? NULL : shadow) {{
{waits}	shadow = list_next_entry(shadow, livesmith_all);
}}
synchronize_rcu_tasks();
"""


class Shadow:
    def __init__(
        self,
        accessors: Accessors,
        added: AddedFields,
        initial: Mapping[str, InitialValue],
        life: Lifetime,
    ) -> None:
        self._accessors, self._added, self._initial, self._life = accessors, added, initial, life
        self._name = added.identifier("shadow")
        self._words = {"name": self._name, "type": added.type, "id": self._name.upper()}
        self._leads_back = any(m.access.form is Form.NAMED for m in added.mentions)
        self._busy = [
            [form.format(f"shadow->{field.name}") for form in forms]
            for field in added.fields
            if (forms := _BUSY.get(field.member.type.canonical))
        ]
        self._choice = AccessorChoice(Source(accessors.candidate.tree), added, initial, life)
        self._chosen = {m: self._choice.of(m) for m in added.mentions if m.access.base}
        self._makers = [m for m in added.mentions if self._chosen.get(m) is not Accessor.PEEK]

    def keep(self) -> None:
        accessors, added, name = self._accessors, self._added, self._name
        candidate = accessors.candidate
        if not self._makers:
            raise Refused(
                f"The fix reads the new {added.names} of {added.type}, and never sets it."
            )
        if sum(field.member.bits for field in added.fields) > 8 * _MAX_BYTES:
            raise Refused(
                f"The new {added.names} of {added.type} take more than {_MAX_BYTES:,} bytes, so "
                "the kernel cannot promise the memory for their shadow variable."
            )
        locks = {field.name for field in added.fields if hashed_locks.is_lock(field)}
        for mention in added.mentions:
            member = mention.access.member
            is_set_up = member in locks and self._initial[member].is_given_by(mention)
            why = f"{member} is set up with its shadow variable."
            if is_set_up and hashed_locks.drop_setup(accessors, mention, why):
                continue
            if mention in self._chosen:
                accessors.redirect(mention, name + self._chosen[mention], name)
            else:
                self._lead_back(mention)
        making = name + Accessor.MAKE
        for lock, pointer in dict.fromkeys((c, m.pointer) for c, m in self._choice.prepared):
            path = next(m.path for c, m in self._choice.prepared if c == lock)
            accessors.editor(path).insert(lock.span[0], f"{making}({pointer}); ")
            candidate.declare("", f"{making}($1)")
        purpose = f"What the fix adds to {added.type}, kept beside each object."
        accessors.header(name, purpose, self._header())
        self._construct()
        self._set_up_and_sweep()
        destructor = f"{name}_destruct" if self._busy else None
        free_with_objects(accessors, added, self._life, self._number(), destructor)
        candidate.note_edit(
            added.path, None, f"Keep {added.names} of {added.type} in a shadow variable."
        )
        candidate.reasons.append(
            f"The shadow variable with {added.names} is allocated only where the code may sleep. "
            "That waits for memory, so no store is lost."
        )
        candidate.review.append(
            f"Each use of {added.names} searches the kernel's one table of shadow variables. "
            "Making or freeing one takes that table's one lock, with interrupts off. If a "
            f"{added.type} is made for each packet or request, measure the cost under your load."
        )

    def _lead_back(self, mention: Mention) -> None:
        """From the field to its object, through a pointer in the shadow variable."""
        call, name, editor = mention.call, self._name, self._accessors.editor(mention.path)
        if not (call and call.name in ("container_of", "from_timer") and len(call.spans) == 3):
            raise Refused(
                f"{mention.quote} needs the place of the new {mention.access.member} within "
                f"{self._added.type}, and it can have none."
            )
        pointer, member = call.arguments[call.name == "from_timer"], call.arguments[2]
        own = f"{name}_owner(container_of({pointer}, struct {name}, {member}))"
        editor.splice(call.span, own)
        self._accessors.include(mention.path, call.span[0], name)
        self._accessors.candidate.declare(mention.text.code(call.span), own)

    def _number(self) -> str:
        """A successor with the same fix goes on with the variables, unless they lead here."""
        fix = " ".join((self._added.type, *(field.declaration for field in self._added.fields)))
        number, candidate = f"0x{digest(fix.encode())[:16]}UL", self._accessors.candidate
        if not (bound := [f.name for f in self._added.fields if self._may_lead_here(f)]):
            return number
        candidate.review.append(
            f"{', '.join(bound)} may point into the module. So a livepatch that replaces this one "
            f"starts {self._added.names} anew, as after unloading and loading."
        )
        return f"({number} ^ livesmith_own_id)"

    def _may_lead_here(self, field: Field) -> bool:
        kind = field.member.type
        if LINKS.fullmatch(kind.canonical):
            added = (
                change.item for _, change in self._accessors.candidate.changes() if not change.old
            )
            return any(item.kind in (Kind.VARIABLE, Kind.MACRO_CALL) for item in added)
        is_plain = kind.kind == "pointer" or not kind.record or _ATOMIC.fullmatch(kind.canonical)
        return "(*" in kind.canonical or not (is_plain or hashed_locks.is_lock(field))

    @property
    def _constructs(self) -> bool:
        starts = any(self._initial[field.name].statements for field in self._added.fields)
        return starts or self._leads_back or bool(self._busy)

    def _header(self) -> str:
        members = [field.declaration for field in self._added.fields]
        members += [f"{self._added.type} *livesmith_owner;"] * self._leads_back
        members += ["struct list_head livesmith_all;"] * bool(self._busy)
        body = "".join(f"\t{member}\n" for member in members)
        name, chosen = self._name, set(self._chosen.values())
        templates = (
            _ALLOCATOR,
            "struct {name} *{name}_make(const {type} *obj);\n" if self._constructs else _MAKE,
            _FIND * (Accessor.FIND in chosen),
            _PEEK * (Accessor.PEEK in chosen),
            _OWNER * self._leads_back,
        )
        words = self._words | {"constructor": "NULL", "linkage": "static inline "}
        return (
            f"#include <linux/gfp.h>\n#include <linux/{name}_id.h>\n\n"
            f"{self._added.forward}struct {name} {{\n{body}}};\n"
        ) + "".join(f"\n{template.format(**words)}" for template in templates if template)

    def _construct(self) -> None:
        """It runs under the lock of all shadow variables, so no two run at once."""
        if not self._constructs:
            return
        name, starts = self._name, [self._initial[field.name] for field in self._added.fields]
        lines = [statement for start in starts for statement in start.statements]
        lines += ["shadow->livesmith_owner = obj;"] * self._leads_back
        text = ""
        if self._busy:
            spare = f"((struct {name} *)klp_shadow_get(NULL, {name.upper()}))"
            lines += [
                "INIT_LIST_HEAD(&shadow->livesmith_all);",
                f"if (obj)\n\tlist_add_rcu(&shadow->livesmith_all, &{spare}->livesmith_all);",
            ]
            text = (
                f"#include <linux/rculist.h>\n\nvoid {name}_destruct(void *obj, void *data)\n"
                f"{{\n\tlist_del_rcu(&((struct {name} *)data)->livesmith_all);\n}}\n\n"
            )
        body = textwrap.indent("\n".join(lines), "\t")
        text += (
            "/* Gives every object what the fix gives a new one. */\n"
            f"static int {name}_construct(void *obj, void *data, void *unused)\n"
            f"{{\n\tstruct {name} *shadow = data;\n\n{body}\n\treturn 0;\n}}\n"
        )
        # In one file with the constructor, since the audit follows its address only within a file.
        text += "\n" + _MAKE.format(constructor=f"{name}_construct", linkage="", **self._words)
        paths = [start.path for start in starts if start.path]
        self._accessors.append(
            self._accessors.home(paths or [m.path for m in self._makers]), text, name
        )

    def _set_up_and_sweep(self) -> None:
        """The last object to go sweeps, of this livepatch's and of its successor's."""
        accessors, name, target = self._accessors, self._name, self._accessors.candidate.target
        paths = {accessors.home([mention.path]) for mention in self._makers}
        homes = {min(parents(target, path)): path for path in sorted(paths, reverse=True)}
        homes = {VMLINUX: homes[VMLINUX]} if VMLINUX in homes else homes
        key = f"(void *){name.upper()}"
        join = callbacks.joining(key, "1")
        sweep = (
            f"if (livesmith_is_last_sharer({key}))\n\tklp_shadow_free_all({name.upper()}, NULL);\n"
            f"livesmith_end_sharing({key});"
        )
        checks = "".join(f"\t\tif ({check})\n\t\t\tbusy = true;\n" for check, _ in self._busy)
        waits = "".join(f"\t{wait}\n" for _, wait in self._busy)
        drain = _DRAIN.format(checks=checks, waits=waits, **self._words) if checks else ""
        if any(f.member.type.canonical == "struct callback_head" for f in self._added.fields):
            drain += "rcu_barrier();\n"
        in_header = any(mention.access.in_header for mention in self._makers)
        for path in homes.values():
            accessors.append(path, "", name)
            accessors.step(
                path,
                "pre_patch",
                f"{join}\n{name}{Accessor.MAKE}(NULL);",
                name.removeprefix(COPY_PREFIX),
                sweep,
            )
            if drain:
                accessors.step(
                    path,
                    "post_unpatch",
                    drain,
                    f"{callbacks.DRAIN}_{name.removeprefix(COPY_PREFIX)}",
                )
                accessors.hold(path)
        # A header's code may be in modules that have no step.
        if in_header and VMLINUX not in homes and not drain:
            accessors.append(_ALWAYS_THERE, "", f"{name}_id")
            accessors.step(_ALWAYS_THERE, "pre_patch", join, name.removeprefix(COPY_PREFIX), sweep)
