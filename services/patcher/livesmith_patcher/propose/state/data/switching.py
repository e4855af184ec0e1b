"""Callbacks that write the fix's values into one of the kernel's variables, and take them back."""

import re
from collections.abc import Collection, Sequence

from livesmith_contracts.base import digest
from livesmith_kernel.c.statements import code_of
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data.initializers import Definition, Slot, Tokens

WRITER = "livesmith_write_"
_INCLUDES = "".join(
    f"#include <linux/{name}.h>\n" for name in ("delay", "mm", "stop_machine", "vmalloc")
)
_UNLOCKING = """\
/* Has `edit` change a constant through a second, writable mapping, while every CPU stands still. */
static void {name}(const void *table, size_t size, cpu_stop_fn_t edit)
{{
	unsigned int i, count = PFN_UP(offset_in_page(table) + size);
	struct page *pages[{pages}];
	void *alias;

	for (i = 0; i < count; i++)
		pages[i] = pfn_to_page(PHYS_PFN(slow_virt_to_phys((void *)table + i * PAGE_SIZE)));
	while (!(alias = vmap(pages, count, VM_MAP, PAGE_KERNEL)))
		msleep(100);
	stop_machine(edit, alias + offset_in_page(table), NULL);
	vunmap(alias);
}}
"""
_MAX_PAGES = 16


def is_switched(candidate: Candidate, path: str, name: str) -> bool:
    return f" {WRITER}{name}(" in candidate.read(path)


def switch(
    candidate: Candidate,
    path: str,
    name: str,
    table: Definition,
    slots: Sequence[Slot],
    unless_altered: Collection[Slot],
) -> None:
    """A slot in `unless_altered` is left alone if it has lost its initial value."""
    saved, writer, restorer = f"livesmith_saved_{name}", WRITER + name, f"livesmith_restore_{name}"
    writes = "".join(_writing(slot, slot in unless_altered) for slot in slots)
    restores = "".join(_restoring(slot, slot in unless_altered) for slot in slots)
    live = f"\t{table.declaring('*live')} = table;\n"
    candidate.append(path, _INCLUDES)
    candidate.append(
        path,
        f"/* What {name} goes back to. */\n"
        f"static long {saved}[DIV_ROUND_UP(sizeof({name}), sizeof(long))];\n\n"
        f"static int {writer}(void *table)\n{{\n{live}\n"
        f"{writes}\treturn 0;\n}}\n\n"
        f"static int {restorer}(void *table)\n{{\n{live}"
        f"\ttypeof(live) saved = (void *){saved};\n\n{restores}\treturn 0;\n}}\n",
    )
    call, limit = f"stop_machine({{}}, &{name}, NULL);", ""
    if table.is_const:
        helper = f"livesmith_edit_constant_{name}"
        if known := re.search(r"^static void (livesmith_edit_\w+)\(", candidate.read(path), re.M):
            helper = known[1]
        candidate.append(path, _UNLOCKING.format(name=helper, pages=_MAX_PAGES))
        call = f"{helper}(&{name}, sizeof({name}), {{}});"
        limit = f"BUILD_BUG_ON(sizeof({name}) > {_MAX_PAGES - 1} * PAGE_SIZE);\n"
    use = f"0x{digest(' '.join(slot.path for slot in slots).encode())[:16]}UL"
    forward = f"{callbacks.joining(f'&{name}', use, f'sizeof({name})')}\n{limit}"
    forward += call.format(writer)
    back = (
        f"const void *former = livesmith_bytes_to_restore(&{name});\n\n"
        f"if (former) {{\n\t__builtin_memcpy({saved}, former, sizeof({name}));\n"
        f"\t{call.format(restorer)}\n}}\nlivesmith_end_sharing(&{name});"
    )
    callbacks.on(
        candidate, path, "pre_patch", forward, undo=back, name=f"{callbacks.SWITCH}_{name}"
    )


def _place(slot: Slot, pointer: str = "live") -> str:
    if slot.path.startswith("."):
        return f"{pointer}->{slot.path[1:]}"
    return pointer + slot.path if slot.path else f"*{pointer}"


def _writing(slot: Slot, unless_altered: bool) -> str:
    place = _place(slot)
    if not slot.is_compound:
        test = f"if ({place} == {_value(slot.old)})\n\t\t" * unless_altered
        return f"\t{test}{place} = {code_of(slot.new) or 0};\n"
    return _block(place, "&fixed", was=slot.old if unless_altered else None, fixed=slot.new)


def _restoring(slot: Slot, unless_altered: bool) -> str:
    place, saved = _place(slot), _place(slot, "saved")
    if not slot.is_compound:
        test = f"if ({place} == {_value(slot.new)})\n\t\t" * unless_altered
        return f"\t{test}{place} = {saved};\n"
    if not unless_altered:
        return f"\t__builtin_memcpy(&{place}, &{saved}, sizeof({place}));\n"
    return _block(place, f"&{saved}", was=slot.new)


def _value(tokens: Tokens) -> str:
    return f"({code_of(tokens)})" if len(tokens) > 1 else code_of(tokens) or "0"


def _block(place: str, source: str, **values: Tokens | None) -> str:
    """An initial value may be a list in braces, and only a definition takes one."""
    declared = "".join(
        f"\t\ttypeof({place}) {name} = {code_of(value) or '{ 0 }'};\n"
        for name, value in values.items()
        if value is not None
    )
    compares = values["was"] is not None
    test = f"if (!__builtin_memcmp(&{place}, &was, sizeof(was)))\n\t\t\t" * compares
    copy = f"__builtin_memcpy(&{place}, {source}, sizeof({place}));"
    return f"\t{{\n{declared}\n\t\t{test}{copy}\n\t}}\n"
