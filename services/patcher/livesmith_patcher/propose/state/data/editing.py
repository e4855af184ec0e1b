"""Small edits to a candidate's items. Each takes effect at once, and moves the items below it."""

import re
from collections.abc import Iterable, Sequence

from livesmith_kernel.c.changes import Change, changes
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Item, Kind, unnested
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import LITERAL, arguments, is_name
from livesmith_kernel.c.users import Source, declarator, names
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.propose.state.work import Work

_DEFINER = re.compile(r"DE(FINE|CLARE)_\w+|\w*(LIST|NOTIFIER)_HEAD|RADIX_TREE")


def code(tokens: Iterable[str]) -> str:
    """Tokens as a person would space them, with every string as it is."""
    given = list(tokens)
    literals = iter([token for token in given if re.fullmatch(LITERAL, token)])
    hidden = ("\0" if re.fullmatch(LITERAL, token) else token for token in given)
    text = spelled(["(", *hidden, ")"])[1:-1]
    return re.sub("\0", lambda _: next(literals), re.sub(r"(?<=[{,])\.", " .", text))


def variable_name(item: Item) -> str | None:
    """Also of what a macro such as DEFINE_MUTEX defines."""
    if item.kind is Kind.MACRO_CALL:
        macro = item.name.partition("(")[0]
        found = arguments(item.tokens, item.tokens.index(macro) + 1)
        if not (_DEFINER.fullmatch(macro) and found and found[0]):
            return None
        named = found[0][-1 if "PER_CPU" in macro else 0]
        return named[0] if len(named) == 1 else None
    if item.kind is not Kind.VARIABLE or is_name(item.name):
        return item.name if item.kind is Kind.VARIABLE else None
    plain = unnested(item.tokens)  # it defines its own type, and has that type's name
    return next(t for t in reversed(plain[: plain.index("=")]) if is_name(t) and t[:2] != "__")


def items(work: Work, path: str) -> Sequence[Item]:
    return Source(work.tree).items(path)


def originals(work: Work, path: str) -> Sequence[Item]:
    return Source(PatchedTree(work.target, {})).items(path)


def sources(work: Work) -> list[str]:
    return [path for path in work.tree.changed if path.endswith(".c")]


def compiled_changes(work: Work, path: str) -> list[Change]:
    texts = work.target.read(path), work.tree.read(path)
    return changes(*survey_of(work.target).compiled_texts(path, *texts))


def function(found: Iterable[Item], name: str) -> Item | None:
    return next((i for i in found if i.kind is Kind.FUNCTION and i.name == name), None)


def variable(found: Iterable[Item], name: str) -> Item | None:
    """Of a tentative definition and the real one, the latter."""
    return next((item for item in reversed(list(found)) if variable_name(item) == name), None)


def text_of(work: Work, path: str, item: Item) -> str:
    return Editor(work.read(path)).of(item)


def original_text(work: Work, path: str, item: Item) -> str:
    return Editor(work.target.read(path) or "").of(item)


def replace(work: Work, path: str, item: Item, text: str) -> None:
    editor = Editor(work.read(path))
    editor.replace(item, text)
    work.write(path, editor.text)


def put_before(work: Work, path: str, item: Item, text: str) -> None:
    editor = Editor(work.read(path))
    editor.put_before(item, items(work, path), text)
    work.write(path, editor.text)


def append(work: Work, path: str, text: str) -> None:
    if text not in work.read(path):
        work.write(path, f"{work.read(path)}\n{text}")


def marked(text: str, item: Item, marker: str) -> str:
    """The text of a static definition, with an attribute."""
    if "static" not in declarator(item) or marker in item.tokens:
        return text
    return re.sub(r"^(\s*static)\b", rf"\1 {marker}", text, count=1, flags=re.MULTILINE)


def needed_again(work: Work, path: str, restored: Item) -> str:
    """The target's text of all that an item of the target uses, and that the fix has removed."""

    def label(item: Item) -> str:
        return variable_name(item) or item.name

    kinds = (Kind.FUNCTION, Kind.VARIABLE, Kind.MACRO, Kind.MACRO_CALL)
    present = {label(item) for item in items(work, path) if item.kind in kinds}
    gone = [i for i in originals(work, path) if i.kind in kinds and label(i) not in present]
    needed = [restored]
    for item in needed:
        needed += [other for other in gone if other not in needed and label(other) in names(item)]
    return "".join(f"{original_text(work, path, item)}\n" for item in gone if item in needed[1:])
