"""Bit-fields that the fix parts from their neighbours stay, and are written atomically instead."""

from collections.abc import Collection

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Access, Form, Member, Record, Use
from livesmith_patcher.propose.state.layouts.difference import Difference, functions
from livesmith_patcher.propose.state.layouts.stores import has_effects, store_at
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


def sharing_a_word(record: Record, parted: Collection[Member]) -> list[Member]:
    """These bit-fields, and all that a plain store to one of them may write back."""
    runs: list[list[Member]] = [[]]
    for member in record.members:
        if member.is_bitfield:
            runs[-1].append(member)
        else:
            runs.append([])
    shared = (run for run in runs if len(run) > 1 and any(member in parted for member in run))
    return [member for run in shared for member in run if member.name]


def setter(difference: Difference, old: Member, access: Access) -> str:
    """The start of a call that stores into the bit-field."""
    name = f"{COPY_PREFIX}set_{difference.tag}_{old.name}"
    difference.includes[access.path] = f"{COPY_PREFIX}set_{difference.tag}_", _header(difference)
    return f"{name}({access.pointer(difference.text(access))}, "


def store_atomically(
    difference: Difference, pairs: Collection[tuple[Member, Member]], done: Collection[Member]
) -> None:
    """`done` are those whose stores have been rewritten already."""
    work, writers = difference.work, []
    if any(
        name.startswith("CONFIG_RANDSTRUCT_") and "NONE" not in name
        for name in _options(difference)
    ):
        raise Refused(
            f"This kernel shuffles members, so where {difference.old.name} has its bits is unknown."
        )
    difference.uses([new for _, new in pairs])
    for old, new in pairs:
        for access in () if old in done else difference.to_edit(new):
            if access.use is Use.ADDRESS:
                raise Refused(
                    f"{access.function} needs the address of {difference.label(old)}, a bit-field."
                )
            if access.use not in (Use.WRITE, Use.UPDATE) or access.form is Form.DESIGNATOR:
                _read(difference, old, access)
                continue
            store = store_at(difference.text(access), access)
            if store is None or (store.operator and has_effects(difference.prefix(access))):
                raise Refused(
                    f"{access.function} writes {difference.label(old)} through a macro, "
                    "or in another way that cannot be made atomic."
                )
            current = difference.prefix(access) + old.name
            store.rewrite(difference.splices, setter(difference, old, access), current, ")")
            writers.append(access)
    setters = "".join(_definition(difference, old, new) for old, new in pairs)
    guard = f"_{COPY_PREFIX}{difference.tag}_bits_h".upper()
    work.write(
        f"include/{_header(difference)}",
        "/* SPDX-License-Identifier: GPL-2.0 */\n"
        f"/* Stores into bit-fields of {difference.old.name} that cannot undo a neighbour's. */\n"
        f"#ifndef {guard}\n#define {guard}\n\n#include <linux/atomic.h>\n{setters}\n#endif\n",
    )
    work.superseded |= {"WRITE_ONCE", "READ_ONCE"}
    names = f"{first_few([old.name for old, _ in pairs], 8)} of {difference.old.name}"
    difference.did(writers, f"Writes the bit-fields of {difference.old.name} atomically.")
    work.proven.append(
        f"The bit-fields {names} share a word. Each assignment to one, outside init code, is now a "
        "compare-and-exchange, so none can undo another."
    )
    work.review.append(
        f"The fix gives {names} storage of their own, and the rewrite makes their stores atomic "
        f"instead. A task that is still in the old {functions(writers) or 'code'} while the patch "
        "is loaded, or a module from outside the tree, can still undo a neighbour's store."
    )


def _read(difference: Difference, old: Member, access: Access) -> None:
    """READ_ONCE() cannot take a bit-field."""
    text, (start, end) = difference.text(access), access.span
    if text.endswith("READ_ONCE(", 0, start) and text[end] == ")":
        volatile = f"((const volatile typeof(*{access.pointer(text)}) *){access.pointer(text)})"
        difference.splices.replace(access.path, (start - 10, end + 1), f"{volatile}->{old.name}")
    else:
        difference.rename(access, old.name)


def _options(difference: Difference) -> Collection[str]:
    target = difference.work.target
    return target.config if (target.tree / ".config").exists() else ()


def _header(difference: Difference) -> str:
    return f"linux/{COPY_PREFIX}{difference.tag}_bits.h"


def _definition(difference: Difference, old: Member, new: Member) -> str:
    last = old.offset + old.bits - 1
    width = next((w for w in (8, 16, 32, 64) if old.offset // w == last // w), None)
    if width is None or width > 8 * difference.old.align:
        raise Refused(f"{difference.label(old)} lies in no word that can be exchanged atomically.")
    shift = old.offset % width
    return _SETTER.format(
        type="bool" if new.type.kind == "bool" else "u64",
        name=f"{COPY_PREFIX}set_{difference.tag}_{old.name}",
        width=width,
        byte=(old.offset - shift) // 8,
        shift=shift,
        mask=(1 << old.bits) - 1 << shift,
    )
