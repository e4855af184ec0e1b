"""Bit-fields that the fix parts from their neighbours stay, and are written atomically instead."""

from collections.abc import Collection
from itertools import groupby

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form, Member, Record, Use
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.types.written import written
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import Mention
from livesmith_runtime.text import first_few

_SETTER = """
static __always_inline {type} {name}(void *object, {type} value)
{{
\tu{width} *word = object + {byte}, old = READ_ONCE(*word);

\twhile (!try_cmpxchg(word, &old, (old & ~{mask:#x}ULL) | ((u64)value << {shift} & {mask:#x}ULL)))
\t\t;
\treturn value;
}}
"""


def store_atomically(accessors: Accessors, record: Record, parted: Collection[Member]) -> None:
    """With all that a plain store to one of these may write back."""
    candidate, target = accessors.candidate, accessors.candidate.target
    options = target.config if (target.tree / ".config").exists() else ()
    if any(name.startswith("CONFIG_RANDSTRUCT_") and "NONE" not in name for name in options):
        raise Refused(
            f"This kernel shuffles members, so where {record.name} has its bits is unknown."
        )
    runs = [list(run) for _, run in groupby(record.members, key=lambda member: member.is_bitfield)]
    members = [m for run in runs if any(one in parted for one in run) for m in run if m.name]
    stem, names = (
        f"{COPY_PREFIX}set_{record.name.split()[-1].replace('.', '_')}",
        [m.name for m in members],
    )
    for access in Program(candidate.tree).accesses(record.path, record.name, names):
        if access.use in (Use.READ, Use.UNEVALUATED) or access.form is Form.DESIGNATOR:
            continue
        mention = Mention(access, text := written(candidate.read(access.path)))
        if text.word(mention.last + 1) != "=":
            raise Refused(
                f"{mention.quote} changes a bit-field in a way that cannot be made atomic."
            )
        value, setter = (
            text.span(mention.last + 2, text.expression_end(mention.last + 2)),
            f"{stem}_{access.member}",
        )
        editor = accessors.editor(access.path)
        editor.splice((access.span[0], value[0]), f"{setter}({mention.pointer}, ")
        editor.wrap(value, "", ")")
        accessors.include(access.path, access.span[0], stem)
        address, mark = ("&", ".") if access.form is Form.DOT else ("", "->")
        candidate.declare(f"$1{mark}{access.member} = $2", f"{setter}({address}$1, $2)")
        candidate.note_edit(access.path, access.function, f"Writes {access.member} atomically.")
    setters = "".join(_setter(record, m, f"{stem}_{m.name}", is_bool=m in parted) for m in members)
    purpose = f"Stores into bit-fields of {record.name} that cannot undo a neighbour's."
    accessors.header(stem, purpose, f"#include <linux/atomic.h>\n{setters}")
    candidate.review.append(
        f"The fix gives {first_few(names, 8)} of {record.name} storage of their own, and the "
        "rewrite makes their stores atomic instead. A task that is still in old code, or a module "
        "from outside the tree, can still undo a neighbour's store."
    )


def _setter(record: Record, member: Member, name: str, *, is_bool: bool) -> str:
    last = member.offset + member.bits - 1
    width = next((w for w in (8, 16, 32, 64) if member.offset // w == last // w), None)
    if width is None or width > 8 * record.align:
        raise Refused(f"{member.name} of {record.name} lies in no word that can be exchanged.")
    shift = member.offset % width
    return _SETTER.format(
        type="bool" if is_bool or member.type.kind == "bool" else "u64",
        name=name,
        width=width,
        byte=(member.offset - shift) // 8,
        shift=shift,
        mask=(1 << member.bits) - 1 << shift,
    )
