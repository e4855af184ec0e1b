"""A function that other files or modules know keeps its type and its linkage."""

import re

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.edits import Editor, respelled, without_markers
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.users import Site, Source, exported_by, is_static, uses, words
from livesmith_patcher.propose.state.layouts.mentions import files_spelling, sites_spelling
from livesmith_patcher.propose.state.layouts.originals import Originals, put_back, signature
from livesmith_patcher.propose.state.layouts.splices import changed_sites, text_of
from livesmith_patcher.propose.state.work import Work
from livesmith_runtime.text import first_few

# A prototype that changes for more units than this is not worth compiling them all again.
MANY_UNITS = 200


def keep_signatures(work: Work) -> None:
    for old, new in list(changed_sites(work)):
        if not (old and new and old.item.kind is Kind.FUNCTION and old.path.endswith(".c")):
            continue
        if is_static(old.item) and not is_static(new.item):
            _stay_static(work, new)
        elif is_static(new.item) and not is_static(old.item):
            _stay_global(work, new)
        elif _is_known_widely(work, old) and _only_drops_const(old.item, new.item):
            _cast_inside(work, old, new)
    originals = Originals(work)
    for old, new in changed_sites(work):
        if old and not new and (name := exported_by(old.item)):
            originals.need([name])
        elif old and new and old.item.kind is Kind.FUNCTION:
            is_retyped = signature(old.item) != signature(new.item)
            if is_retyped and _is_known_widely(work, old):
                originals.fork(old.name)
    originals.rename()
    originals.restore()
    for site in (*originals.forked, *originals.back):
        if site.item.kind is Kind.FUNCTION and _is_exported(work, site):
            work.proven.append(f"{site.name} keeps its type and its export, and so its CRC.")
            work.review.append(
                f"No code in the tree calls the old {site.name} any more, and it stays as it is. A "
                "module from outside the tree that calls it does not get the fix."
            )
            if site in originals.back and (callers := _former_callers(work, site.name)):
                work.review.append(
                    f"The fix removes {site.name}, and its calls in {first_few(callers, 6)}. If "
                    "other code of the fix now does that work, it is left undone for an object "
                    "from before loading, and done twice for a newer one that meets an old "
                    "caller: one from outside the tree, or any once the livepatch is disabled."
                )


def _former_callers(work: Work, name: str) -> list[str]:
    return [
        old.name
        for old, new in changed_sites(work)
        if old and new and old.item.kind is Kind.FUNCTION
        if name in old.item.tokens and name not in new.item.tokens
    ]


def _is_exported(work: Work, site: Site) -> bool:
    return any(
        exported_by(item) == site.name for item in outline(work.target.read(site.path) or "")
    )


def _is_known_widely(work: Work, old: Site) -> bool:
    if is_static(old.item) or _is_exported(work, old):
        return not is_static(old.item)
    headers = [
        was.path
        for was, now in changed_sites(work)
        if was and now and was.item.kind is Kind.DECLARATION and was.name == old.name
    ]
    return len(work.target.reach(headers)) > MANY_UNITS and not any(
        (*words(site.item), "")[at + 1] != "("
        for site in sites_spelling(work.tree, old.name, None)
        for at in uses(site.item, old.item)
    )


def _parameters(function: Item) -> list[tuple[str, ...]]:
    head = function.head
    found: list[list[str]] = [[]]
    depth = 0
    for token in head[head.index(function.name) + 2 :] if function.name in head else ():
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if token == "," and not depth:
            found.append([])
        else:
            found[-1].append(token)
    return [tuple(tokens) for tokens in found if tokens not in ([], ["void"])]


def _only_drops_const(old: Item, new: Item) -> bool:
    bare = [[token for token in signature(side) if token != "const"] for side in (old, new)]
    differing = [(a, b) for a, b in zip(_parameters(old), _parameters(new), strict=False) if a != b]
    dropped = sum(a.count("const") - b.count("const") for a, b in differing)
    return (
        bare[0] == bare[1]
        and 0 < dropped == len(signature(old)) - len(signature(new))
        and all(is_name(b[-1]) and a.count("const") >= b.count("const") for a, b in differing)
    )


def _cast_inside(work: Work, old: Site, new: Site) -> None:
    """The old head stays, and a local variable with the fix's type takes each parameter's name."""
    editor, local = Editor(work.read(new.path)), ""
    head = text_of(work.target.read(old.path), old.item).partition("{")[0]
    for was, now in zip(_parameters(old.item), _parameters(new.item), strict=True):
        given = now[-1] if was[:-1] == now[:-1] else COPY_PREFIX + now[-1]
        head = respelled(head, {was[-1]: given})
        if given != now[-1]:
            type_ = spelled(now[:-1])
            local += f" {type_}{' ' * (now[-2] != '*')}{now[-1]} = ({type_}){given};"
    current = Source(work.tree).defining(new.path, new.name)[0].item
    editor.replace(current, f"{head}{{{local}{editor.of(current).partition('{')[2]}")
    work.write(new.path, editor.text)
    _restore_prototypes(work, new.name)
    work.did(new.path, new.name, "Keeps its const parameters, and casts them inside.")
    work.proven.append(f"{new.name} keeps its type, and so its CRC.")
    work.review.append(
        f"{new.name} may now write through a parameter that stays const. Judge whether a caller "
        "from outside the tree can pass it an object that is read-only."
    )


def _stay_global(work: Work, new: Site) -> None:
    editor = Editor(work.read(new.path))
    for item in Source(work.tree).items(new.path):
        if item.name == new.name and item.kind in (Kind.FUNCTION, Kind.DECLARATION):
            editor.replace(item, without_markers(editor.of(item), ["static", "inline"]))
    work.write(new.path, editor.text)
    for was, now in list(changed_sites(work)):
        if was and not now and was.item.kind is Kind.DECLARATION and was.name == new.name:
            put_back(work, was)
    work.did(new.path, new.name, "Stays global, since kpatch cannot change a symbol's linkage.")
    work.proven.append(f"{new.name} stays global. The fix makes it static, which changes no call.")


def _stay_static(work: Work, new: Site) -> None:
    """Other files reach it through a new global function."""
    name, shared = new.name, f"{COPY_PREFIX}shared_{new.name}"
    arguments = [_parameter_name(tokens) for tokens in _parameters(new.item)]
    if "..." in new.item.head:
        raise Refused(f"{name} is static in the target, and its arguments cannot be passed on.")
    for path in list(files_spelling(work.tree, name, None)):
        source, editor = Source(work.tree), Editor(work.read(path))
        if path != new.path and (path not in work.tree.changed or source.defining(path, name)):
            continue
        for item in (item for item in source.items(path) if name in words(item)):
            if path != new.path:
                editor.replace(item, respelled(editor.of(item), {name: shared}))
            elif exported_by(item):
                editor.replace(item, "\n")
            elif item.name == name and item.kind in (Kind.FUNCTION, Kind.DECLARATION):
                editor.replace(item, "static " + without_markers(editor.of(item), ["extern"]))
        work.write(path, editor.text)
    for was, now in list(changed_sites(work)):
        if was and not now and was.key == new.key:
            put_back(work, was)
    head = respelled(spelled(new.item.head), {name: shared})
    result = "" if re.search(rf"\bvoid {shared}", head) else "return "
    body = f"\t{result}{name}({', '.join(arguments)});"
    wrapper = f"\n/* For other files: {name} has to stay static. */\n{head}\n{{\n{body}\n}}\n"
    work.write(new.path, work.read(new.path) + wrapper)
    work.superseded.add(name)
    work.did(new.path, name, f"Stays static, and other files call {shared}.")
    work.proven.append(f"{shared} only passes its arguments on to {name}, which stays static.")


def _parameter_name(tokens: tuple[str, ...]) -> str:
    if "(" in tokens:
        return next(token for token in tokens[tokens.index("(") :] if is_name(token))
    return [t for t in tokens[: tokens.index("[") if "[" in tokens else None] if is_name(t)][-1]


def _restore_prototypes(work: Work, name: str) -> None:
    while pairs := [
        (was, now)
        for was, now in changed_sites(work)
        if was and now and was.item.kind is Kind.DECLARATION and was.name == name
    ]:
        was, now = pairs[0]
        editor = Editor(work.read(now.path))
        editor.replace(now.item, text_of(work.target.read(was.path), was.item))
        if editor.text == work.read(now.path):
            return
        work.write(now.path, editor.text)
