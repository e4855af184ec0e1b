"""Keeps fields in a shadow variable, which the kernel finds by the object's address."""

import re
import textwrap
from collections.abc import Mapping

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form
from livesmith_kernel.c.users import Source, parents
from livesmith_kernel.target import VMLINUX
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.fields import doubts, forgetting, locks, owners, tables
from livesmith_patcher.propose.state.fields.calls import plain
from livesmith_patcher.propose.state.fields.edits import Edits
from livesmith_patcher.propose.state.fields.gained import Field, Gain
from livesmith_patcher.propose.state.fields.lifetimes import Lifetime
from livesmith_patcher.propose.state.fields.reaching import Way, Ways
from livesmith_patcher.propose.state.fields.starts import Start

# A part of vmlinux in every kernel that takes livepatches.
_ALWAYS_THERE = "kernel/livepatch/shadow.c"
# The kernel warns of an allocation that must not fail and is larger than two pages.
_MAX_BYTES = 8000
_COUNTS = re.compile(r"atomic(64|_long)?_t|struct (refcount_struct|kref)")
_LINKS = re.compile(r"struct (h?list|rb)_\w+")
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

_MAKE = """\
void *klp_shadow_get_or_alloc(void *obj, unsigned long id, size_t size, gfp_t flags,
				int (*construct)(void *, void *, void *), void *data);
{prototype}
/* Only for where code may sleep. It waits for memory, and so cannot fail. */
static inline struct {name} *{name}_make(const {type} *obj)
{{
{tables}	return klp_shadow_get_or_alloc((void *)obj, {id}, sizeof(struct {name}),
					GFP_NOIO | __GFP_NOFAIL, {constructor}, NULL);
}}
"""
_FIND = """\
/* For any context. The shadow of NULL has the first values, and no use of this changes those. */
static inline struct {name} *{name}_find(const {type} *obj)
{{
{tables}	return klp_shadow_get((void *)obj, {id}) ?: klp_shadow_get(NULL, {id});
}}
"""
_PEEK = """\
/* For reading, which allocates nothing. */
static inline const struct {name} *{name}_peek(const {type} *obj)
{{
	static const struct {name} zero;

{tables}	return {found}&zero;
}}
"""
_DRAIN = """\
struct {name} *spare = klp_shadow_get(NULL, {id}), *shadow;
bool busy = spare;

if (!livesmith_is_last((void *){id}))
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
        self, edits: Edits, gain: Gain, starts: Mapping[str, Start], life: Lifetime
    ) -> None:
        self._edits, self._gain, self._starts, self._life = edits, gain, starts, life
        self._name = gain.name("shadow")
        self._words = {"name": self._name, "type": gain.in_c, "id": self._name.upper()}
        self._leads_back = any(m.access.form is Form.NAMED for m in gain.mentions)
        self._busy = [
            [form.format(f"shadow->{field.name}") for form in forms]
            for field in gain.fields
            if (forms := _BUSY.get(field.member.type.canonical))
        ]
        self._reaching = Ways(Source(edits.work.tree), gain, starts, life)
        # Those on the stack are set right after the declaration, and others beside their tables.
        self._ways = {
            mention: self._reaching.of(mention)
            for mention in gain.mentions
            if mention.access.form is not Form.NAMED and not tables.is_static(mention)
        }
        self._makers = [
            mention
            for mention in gain.mentions
            if self._ways.get(mention) is not Way.PEEK and not tables.is_static(mention)
        ]

    def keep(self) -> None:
        edits, gain, name = self._edits, self._gain, self._name
        qualifier = "" if self._makers else "const "
        static = tables.move_out(edits, gain, name, qualifier)
        parts = [self._struct(), *self._accessors(static, qualifier)]
        for mention in gain.mentions:
            if mention.access.form is Form.NAMED:
                parts.append(owners.lead_back(edits, gain, mention, name))
            elif mention.access.form is not Form.DESIGNATOR:
                edits.redirect(mention, name + self._ways[mention], name)
        for lock, mention in self._reaching.prepared:
            start, pointer = lock.span[0], plain(mention.access.pointer(mention.text.text))
            edits.replace(mention.path, (start, start), f"{name}{Way.MAKE}({pointer}); ")
        purpose = f"What the fix adds to {gain.type}, kept beside each object."
        edits.header(name, purpose, "\n".join(filter(None, dict.fromkeys(parts))))
        doubts.of_tables(edits.work, gain, [table.object for table in static])
        if not self._makers:
            edits.work.did(gain.path, None, f"Keep {gain.names} beside each static {gain.type}.")
            return
        if sum(field.member.bits for field in gain.fields) > 8 * _MAX_BYTES:
            raise Refused(
                f"The new {gain.names} of {gain.type} take more than {_MAX_BYTES:,} bytes, so "
                "the kernel cannot promise the memory for their shadow variable."
            )
        self._construct()
        self._set_up_and_sweep()
        destructor = f"{name}_destruct" if self._busy else None
        hooked = forgetting.forget(edits, gain, self._life, name, self._number(), destructor)
        edits.work.did(gain.path, None, f"Keep {gain.names} of {gain.type} in a shadow variable.")
        edits.work.proven.append(
            f"The shadow variable with {gain.names} is allocated only where the code may sleep. "
            "That waits for memory, so no store is lost."
        )
        doubts.of_shadows(edits.work, gain, self._life, hooked)

    def _number(self) -> str:
        """A successor with the same fix goes on with the variables, unless they lead here."""
        number, work = f"0x{self._gain.digest[:16]}UL", self._edits.work
        if not (bound := [f.name for f in self._gain.fields if self._may_lead_here(f)]):
            return number
        work.review.append(
            f"{', '.join(bound)} may point into the module. So a livepatch that replaces this one "
            f"starts {self._gain.names} anew, as after unloading and loading."
        )
        return f"({number} ^ livesmith_own_id)"

    def _may_lead_here(self, field: Field) -> bool:
        kind = field.member.type
        if _LINKS.fullmatch(kind.canonical):
            added = (change.item for _, change in self._edits.work.changes() if not change.old)
            return any(item.kind in (Kind.VARIABLE, Kind.MACRO_CALL) for item in added)
        is_plain = kind.kind == "pointer" or not kind.record or _COUNTS.fullmatch(kind.canonical)
        return "(*" in kind.canonical or not (is_plain or locks.is_lock(field))

    @property
    def _constructs(self) -> bool:
        starts = any(self._starts[field.name].statements for field in self._gain.fields)
        return starts or self._leads_back or bool(self._busy)

    def _struct(self) -> str:
        members = [field.declaration for field in self._gain.fields]
        members += [f"{self._gain.in_c} *livesmith_owner;"] * self._leads_back
        members += ["struct list_head livesmith_all;"] * bool(self._busy)
        body = "".join(f"\t{member}\n" for member in members)
        include = f"#include <linux/gfp.h>\n#include <linux/{self._name}_id.h>\n\n"
        return (
            f"{include * bool(self._makers)}{self._gain.forward}struct {self._name} {{\n{body}}};\n"
        )

    def _accessors(self, static: list[tables.Table], qualifier: str) -> list[str]:
        name, ways = self._name, set(self._ways.values())
        externs = "".join(
            f"extern const {self._gain.in_c} *{table.key};\n"
            f"extern {qualifier}struct {name} {table.values};\n"
            for table in static
        )
        words = self._words | {
            "tables": "".join(
                f"\tif (obj && obj == {table.key})\n\t\treturn &{table.values};\n"
                for table in static
            ),
            "constructor": f"{name}_construct" if self._constructs else "NULL",
            "prototype": f"int {name}_construct(void *obj, void *data, void *unused);\n"
            * self._constructs,
            "found": f"klp_shadow_get((void *)obj, {name.upper()}) ?: (void *)"
            * bool(self._makers),
        }
        templates = (
            _MAKE * bool(self._makers),
            _FIND * (Way.FIND in ways),
            _PEEK * (Way.PEEK in ways),
            owners.OWNER * self._leads_back,
        )
        return [externs, *(template.format(**words) for template in templates)]

    def _construct(self) -> None:
        """It runs under the lock of all shadow variables, so no two run at once."""
        if not self._constructs:
            return
        name, starts = self._name, [self._starts[field.name] for field in self._gain.fields]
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
            f"int {name}_construct(void *obj, void *data, void *unused)\n"
            f"{{\n\tstruct {name} *shadow = data;\n\n{body}\n\treturn 0;\n}}\n"
        )
        paths = [start.path for start in starts if start.path]
        self._edits.append(self._edits.home(paths or [m.path for m in self._makers]), text, name)

    def _set_up_and_sweep(self) -> None:
        """The last object to go sweeps, of this livepatch's and of its successor's."""
        edits, name, target = self._edits, self._name, self._edits.work.target
        paths = {edits.home([mention.path]) for mention in self._makers}
        homes = {min(parents(target, path)): path for path in sorted(paths, reverse=True)}
        homes = {VMLINUX: homes[VMLINUX]} if VMLINUX in homes else homes
        key = f"(void *){name.upper()}"
        join = callbacks.joining(key, "1")
        sweep = (
            f"if (livesmith_is_last({key}))\n\tklp_shadow_free_all({name.upper()}, NULL);\n"
            f"livesmith_leave({key});"
        )
        checks = "".join(f"\t\tif ({check})\n\t\t\tbusy = true;\n" for check, _ in self._busy)
        waits = "".join(f"\t{wait}\n" for _, wait in self._busy)
        drain = _DRAIN.format(checks=checks, waits=waits, **self._words) if checks else ""
        if any(f.member.type.canonical == "struct callback_head" for f in self._gain.fields):
            drain += "rcu_barrier();\n"
        in_header = any(mention.access.in_header for mention in self._makers)
        for path in homes.values():
            edits.append(path, "", name)
            edits.step(path, "pre_patch", f"{join}\n{name}{Way.MAKE}(NULL);", "shadows", sweep)
            if drain:
                edits.step(path, "post_unpatch", drain, "drain")
                edits.hold(path)
        # A header's code may be in modules that have no step.
        if in_header and VMLINUX not in homes and not drain:
            edits.append(_ALWAYS_THERE, "", f"{name}_id")
            edits.step(_ALWAYS_THERE, "pre_patch", join, "shadows", sweep)
