"""With IBT, a fix takes the address of a wrapper where the kernel's function has no ENDBR.

A direct call needs none. The pointer then leads into the module, which the audit judges as ever.
"""

import re
from collections.abc import Sequence

from livesmith_contracts.advice import WRAPPER_PREFIX, PlannedEdit
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.name_search import spelling
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import is_name, spans
from livesmith_kernel.c.users import NOT_A_USE, Source, is_static, names, special_section, uses
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext

# What may stand before a function's name, or behind a parameter's, and is no part of its type.
_MARKER = re.compile(
    r"static|extern|inline|noinline\w*|asmlinkage|notrace|[A-Z_]+_SCOPE"
    r"|__(always_inline|(always|maybe)_unused|used|visible|must_check|cold|weak|sched|ref|pure)"
)


def wrap_function(context: RewriteContext) -> Proposal:
    blocks = (block for block in context.blocks if block.code is ReasonCode.MISSING_ENDBR)
    wanted = sorted({block.symbol for block in blocks if block.symbol})
    if not wanted or context.tree.rejected:
        raise NotApplicable("The fix takes the address of no function that lacks an ENDBR.")
    tree, pristine = context.tree, Source(PatchedTree(context.target, {}))
    edits: list[PlannedEdit] = []
    for name in wanted:
        fixed, done = Source(tree), len(edits)
        for path in (path for path in tree.changed if path.endswith(".c")):
            known = {item.tokens for item in pristine.items(path)}
            new = [i for i in fixed.items(path) if i.tokens not in known and name in names(i)]
            if new and (text := _wrapped(fixed, path, new, _definition(fixed, path, name))):
                tree = tree.edited({path: text})
                how = f"Takes the address of {WRAPPER_PREFIX}{name}, which calls {name}."
                edits.append(PlannedEdit(file=path, function=name, description=how))
        if len(edits) == done:
            raise Refused(
                f"No function or table that the fix changes in a C file names {name} to take its "
                "address. A macro or a header may."
            )
    return Proposal(tree, tuple(edits), Correspondence(wrapped=tuple(wanted)))


def _definition(fixed: Source, path: str, name: str) -> Item:
    found = [site.item for site in fixed.defining(path, name)]
    if not found:
        others = (p for p in sorted(spelling(fixed.target, name, None)) if p.endswith(".c"))
        sites = (site for other in others for site in fixed.defining(other, name))
        found = [site.item for site in sites if not is_static(site.item)]
    if not found or any(item.kind is not Kind.FUNCTION or name not in item.head for item in found):
        raise Refused(f"{name} has no plain definition in C, from which to write a wrapper.")
    if marker := special_section(found[0]):
        raise Refused(f"{name} is {marker}, which a wrapper in the module would not be.")
    return found[0]


def _wrapped(fixed: Source, path: str, new: Sequence[Item], function: Item) -> str | None:
    """The file, if any of these items takes the function's address."""
    editor, takers = Editor(fixed.tree.read(path) or ""), []
    for item in new:
        if item.kind in (Kind.FUNCTION, Kind.VARIABLE) and uses(item, function):
            text = _with_the_wrappers_address(editor.of(item), function.name)
            if text != editor.of(item):
                editor.replace(item, text)
                takers.append(item)
    if not takers:
        return None
    name, wrapper = function.name, WRAPPER_PREFIX + function.name
    result, parameters = _signature(function)
    head = spelled(("static", *result, wrapper, "(", *_joined(parameters), ")"))
    arguments = ", ".join(_name_of(each, name) for each in parameters if each != ["void"])
    editor.put_before(takers[0], fixed.items(path), f"{head};\n")
    return (
        f"{editor.text}\n{head}\n{{\n"
        f'\t_Static_assert(__builtin_types_compatible_p(typeof({name}), typeof({wrapper})), "");\n'
        f"\treturn ({name})({arguments});\n}}\n"
    )


def _with_the_wrappers_address(text: str, name: str) -> str:
    places = spans(text)
    tokens = ["", *(text[start:end] for start, end in places), ""]
    for at in reversed(range(len(places))):
        before, token, after = tokens[at : at + 3]
        if token == name and after != "(" and before not in NOT_A_USE:
            text = text[: places[at][0]] + WRAPPER_PREFIX + text[places[at][0] :]
    return text


def _signature(function: Item) -> tuple[list[str], list[list[str]]]:
    """The tokens of its result's type, and of each parameter."""
    head = [token for token in function.head if not _MARKER.fullmatch(token)]
    at = head.index(function.name)
    if "(" in head[:at] or "..." in head:
        raise Refused(
            f"{function.name} takes a varying number of arguments, or has a form of declaration "
            "that a wrapper cannot repeat."
        )
    parameters: list[list[str]] = [[]]
    depth = 0
    for token in head[at + 2 :]:
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if token == "," and not depth:
            parameters.append([])
        else:
            parameters[-1].append(token)
    return head[:at], [parameter or ["void"] for parameter in parameters]


def _joined(parameters: Sequence[Sequence[str]]) -> list[str]:
    return [token for parameter in parameters for token in (",", *parameter)][1:]


def _name_of(parameter: list[str], function: str) -> str:
    """It ends the declaration, or comes before an array's size or a pointer's own parameters."""
    end = next((at for at, token in enumerate(parameter) if token in ("[", ")")), len(parameter))
    if end < 2 or not is_name(parameter[end - 1]):
        raise Refused(f"A parameter of {function} has no name that a wrapper could pass on.")
    return parameter[end - 1]
