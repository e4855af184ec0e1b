"""A struct that gains members, and that the target still has without a tag inside another."""

import re
from dataclasses import replace

from livesmith_kernel.c.items import opened_by
from livesmith_kernel.c.statements import declarators, is_declaration, statements
from livesmith_kernel.patch import Hunk, label_at, split_lines
from livesmith_kernel.patched_tree import RejectedHunk


def rehomed(rejected: RejectedHunk, text: str) -> tuple[RejectedHunk, str] | None:
    """The hunk as it reads for the nested struct, and the doubt.

    The tag must end in the name of one such member, which has half of the members in the context.
    """
    hunk, lines = rejected.hunk, split_lines(text)
    start, count = hunk.leading, len(hunk.new) - len(hunk.old)
    added, above = hunk.new[start : start + count], hunk.old[:start]
    head = next((line for line in reversed(above) if not line[0].isspace()), hunk.label)
    tag = opened_by(head) or ""
    if not tag.startswith("struct ") or re.search(rf"\b{re.escape(tag)}\b", text):
        return None
    if hunk.new[start + count :] != hunk.old[start:] or not _members(added):
        return None
    if not all(map(is_declaration, statements("".join(added)))):
        return None
    expected, found = _members(hunk.old), []
    for block in re.finditer(r"^\tstruct \{\n((?:\t\t.*\n|\n)+)\t\} (\w+);\n", text, re.M):
        has = _members((block[1],))
        if tag.endswith(f"_{block[2]}") and 2 * len(has & expected) >= len(expected) > 0:
            found += [] if has & _members(added) else [block]
    if len(found) != 1:
        return None
    at, old = text.count("\n", 0, found[0].start()), tuple(split_lines(found[0][0]))
    new = (*old[:-1], *(f"\t{line}" if line[0] == "\t" else line for line in added), old[-1])
    label = label_at(lines, at)
    doubt = (
        f"The fix adds {', '.join(sorted(_members(added)))} to {tag}, which the target does not "
        f"have. It goes into the member `{found[0][2]}` of {opened_by(label)}, which has the same "
        "neighbours. Judge whether the fix relies on the commit that made that a type of its own."
    )
    return replace(rejected, hunk=Hunk(at, at, label, old, new, len(old) - 1)), doubt


def _members(lines: tuple[str, ...]) -> set[str]:
    inside = "".join(line for line in lines if line[0].isspace())
    return {name for statement in statements(inside) for name in declarators(statement)}
