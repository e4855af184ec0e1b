"""A new member in an initialiser, as of a table of operations, is given its value elsewhere."""

from collections import defaultdict
from dataclasses import dataclass

from livesmith_contracts.base import digest
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.types.model import Form
from livesmith_kernel.c.types.written import Written
from livesmith_patcher.propose.state.fields.calls import expression_end, openers, plain
from livesmith_patcher.propose.state.fields.edits import Edits
from livesmith_patcher.propose.state.fields.gained import Gain, Mention
from livesmith_patcher.propose.state.fields.reaching import Way


@dataclass(frozen=True)
class Table:
    """A static object, and the names of the two variables that stand beside it."""

    object: str
    key: str
    values: str


def move_out(edits: Edits, gain: Gain, name: str, qualifier: str) -> list[Table]:
    """Those of a variable on the stack become assignments, right after its declaration."""
    given: dict[tuple[str, str], list[str]] = defaultdict(list)
    for mention in gain.mentions:
        if mention.access.form is not Form.DESIGNATOR:
            continue
        text, path = mention.text, mention.path
        first = text.index(mention.access.span[0])
        last = expression_end(text, first)
        entry = text.text[slice(*text.span(first, last))]
        owner, opener = _owner(gain, mention, first)
        start, end = text.span(first, last + (text.word(last + 1) == ","))
        edits.replace(path, (len(text.text[:start].rstrip(" \t")), end), "")
        if is_static(mention):
            given[path, owner].append(entry)
        else:
            end = text.spans[text.words.index(";", text.partner[opener])][1]
            store = f"{name}{Way.MAKE}(&{owner})->{plain(entry)[1:]}"
            unused = f"livesmith_set_{mention.access.member}_{first} __maybe_unused"
            edits.replace(path, (end, end), f" int {unused} = ({store}, 0);")
            edits.include(path, end, name)
    found = []
    for (path, owner), entries in given.items():
        label = f"{name}_{digest(f'{path} {owner}'.encode())[:6]}"
        table = Table(owner, f"{label}_key", f"{label}_values")
        values = "".join(f"\t{entry},\n" for entry in entries)
        edits.append(
            path,
            f"/* What the fix adds to {owner}. The key is its address, while that is valid. */\n"
            f"const {gain.in_c} *{table.key};\n"
            f"{qualifier}struct {name} {table.values} = {{\n{values}}};\n",
            name,
        )
        edits.step(path, "pre_patch", f"{table.key} = &{owner};", "key", f"{table.key} = NULL;")
        found.append(table)
    return found


def is_static(mention: Mention) -> bool:
    item = mention.text.item(mention.access.span[0])
    return item is not None and item.kind is Kind.VARIABLE


def _owner(gain: Gain, mention: Mention, at: int) -> tuple[str, int]:
    """C for the object whose initialiser has this token, and the outermost brace of that."""
    text, route = mention.text, ""
    for opener in openers(text, at) if text.word(at - 1) in ("{", ",") else ():
        is_named = text.word(opener - 1) == "="
        start = _entry_start(text, opener)
        if is_named and text.word(start) in (".", "["):
            route = plain(text.text[slice(*text.span(start, opener - 2))]) + route
        elif is_named and is_static(mention):
            return mention.function + route, opener
        elif is_named and "static" not in text.words[start:opener] and not mention.access.in_macro:
            return [word for word in text.words[start:opener] if is_name(word)][-1] + route, opener
        elif start == opener and (index := _index(text, opener)) is not None:
            route = f"[{index}]{route}"
        else:
            break
    raise Refused(
        f"{mention.quote} gives the new {mention.access.member} to a {gain.type} that has no name "
        "by which a livepatch could reach it."
    )


def _entry_start(text: Written, at: int) -> int:
    while text.word(at - 1) not in (",", "{", ";", "}", ""):
        at = min(at - 1, text.partner.get(at - 1, at))
    return at


def _index(text: Written, opener: int) -> int | None:
    """Of an element that only its place names. None where an #if or a designator may shift it."""
    count = 0
    while text.word(opener - 1) == "," and text.word(opener - 2) == "}":
        opener, count = text.partner[opener - 2], count + 1
    is_array = text.word(opener - 1) == "{" and "]" in text.words[opener - 5 : opener - 2]
    return count if is_array else None
