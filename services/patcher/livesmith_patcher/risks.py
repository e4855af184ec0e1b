"""What a change to one item of C source means for a livepatch, read from its tokens."""

import re
from collections.abc import Sequence

from livesmith_contracts.analysis import RiskTag, SemanticRole
from livesmith_kernel.binary.dwarf import COUNTING_ENUMERATOR
from livesmith_kernel.c import primitives
from livesmith_kernel.c.changes import Change
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.primitives import Resource
from livesmith_kernel.c.tokens import is_name

# Not __net_init, which runs again for every new network namespace. The builder's audit judges that.
_INIT_MARK = re.compile(r"__(init|meminit|init_or_module|init_memblock|initdata|initconst)")
_ANNOTATIONS = {"const", "volatile", "__rcu", "__user", "__percpu", "__iomem"}
_INIT_CALL = re.compile(r"(module_init|module_\w+_driver|\w+_initcall\w*|__setup|early_param)\(")
_EXPORT = re.compile(r"EXPORT_\w*SYMBOL\w*\((\w+)")
_NO_STORAGE = re.compile(r"(_?[Ss]tatic_assert|MODULE_(AUTHOR|DESCRIPTION|LICENSE))\(")
_PERMISSION = re.compile(r"\b(\w*capable\w*|security_\w+|\w*_permission|EPERM|EACCES)\b")
_CHECK = re.compile(r"\b(if|min|max|min_t|max_t|clamp\w*|check_\w+_overflow) ?\(|&&|\|\|")
_LOGGING = re.compile(r"\s*(printk|pr_\w+|(net)?dev_(err|warn|info|dbg)\w*) ?\(.*\);\s*$")


def risk_tags(
    change: Change, all_changes: Sequence[Change], siblings: Sequence[Item]
) -> tuple[RiskTag, ...]:
    """`siblings` are all items of the patched file."""
    item = change.item
    tags: list[RiskTag] = []
    if any(_INIT_MARK.fullmatch(t) for side in _sides(change) for t in side.head):
        tags += [] if item.kind is Kind.DECLARATION else [RiskTag.INIT_FUNCTION]
    match item.kind:
        case Kind.FUNCTION:
            tags += _function_tags(change, siblings)
            changed = (other.new for other in all_changes if other.new)
            if not change.old and any(_takes_address(user, item.name) for user in changed):
                tags.append(RiskTag.ADDRESS_TAKEN)
        case Kind.TYPE if not _keeps_the_layout(change):
            tags.append(RiskTag.STRUCT_ABI)
        case Kind.VARIABLE if change.old or not _is_plain_constant(item, siblings):
            tags.append(RiskTag.STATIC_DATA if "static" in item.head else RiskTag.GLOBAL_DATA)
        case Kind.MACRO_CALL if _INIT_CALL.match(item.name):
            tags.append(RiskTag.INIT_FUNCTION)
        case Kind.MACRO_CALL if _EXPORT.match(item.name):
            tags.append(RiskTag.SYMBOL_EXPORT)
        case Kind.MACRO_CALL if not _NO_STORAGE.match(item.name):
            tags.append(RiskTag.STATIC_DATA if "static" in item.head else RiskTag.GLOBAL_DATA)
    if item.kind is Kind.FUNCTION and not tags:
        tags.append(RiskTag.NORMAL_FUNCTION_CHANGE)
    return tuple(dict.fromkeys(tags))


def _sides(change: Change) -> list[Item]:
    return [side for side in (change.old, change.new) if side]


def _function_tags(change: Change, siblings: Sequence[Item]) -> list[RiskTag]:
    old, new, tags = change.old, change.new, []
    if new and _static_locals(new) - (_static_locals(old) if old else set()):
        tags.append(RiskTag.STATIC_DATA)
    initcalls = (item for item in siblings if _INIT_CALL.match(item.name))
    if any(change.item.name in call.tokens for call in initcalls):
        tags.append(RiskTag.INIT_FUNCTION)
    exported = {m[1] for item in siblings if (m := _EXPORT.match(item.name))}
    if old and new and new.name in exported and _signature(old) != _signature(new):
        tags.append(RiskTag.EXPORTED_SIGNATURE)
    return tags


def _signature(function: Item) -> list[str]:
    """Without the names of its parameters, which are no part of its type."""
    head = function.head
    return [
        token
        for before, token, after in zip(("", *head), head, (*head[1:], ""), strict=False)
        if not (is_name(token) and after in (",", ")") and before not in ("(", ","))
    ]


def _static_locals(function: Item) -> set[tuple[str, ...]]:
    """The declarations of a function's own lasting, writable variables."""
    body = function.tokens[len(function.head) :]
    starts = [
        index for index, token in enumerate(body) if token == "static" and ";" in body[index:]
    ]
    return {body[i : body.index(";", i)] for i in starts if body[i + 1] != "const"}


def _takes_address(item: Item, name: str) -> bool:
    tokens = item.tokens if item.kind in (Kind.FUNCTION, Kind.VARIABLE) else ()
    return any(
        token == name and after != "(" and before not in (".", "->", "struct")
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
    )


def _keeps_the_layout(change: Change) -> bool:
    """Whether the text leaves room for that. The builder's audit then compares the objects."""
    old, new = change.old, change.new
    if not (old and new):
        return True
    if _only_renames(_without_annotations(old), _without_annotations(new)):
        return True
    if old.tokens[0] != "enum" or old.tokens[-2:] != ("}", ";"):
        return False
    kept = old.tokens[:-3] if old.tokens[-3] == "," else old.tokens[:-2]
    if kept[-2] == "," and COUNTING_ENUMERATOR.search(kept[-1]):
        kept = kept[:-2]
    return new.tokens[: len(kept) + 1] == (*kept, ",") and new.tokens[-2:] == ("}", ";")


def _only_renames(old: Sequence[str], new: Sequence[str]) -> bool:
    return len(old) == len(new) and all(
        before == after or (is_name(after) and after not in old and following in ";:[")
        for before, after, following in zip(old, new, (*new[1:], ";"), strict=True)
    )


def _without_annotations(item: Item) -> list[str]:
    return [token for token in item.tokens if token not in _ANNOTATIONS]


def _is_plain_constant(variable: Item, siblings: Sequence[Item]) -> bool:
    """A new read-only table is not state, unless it is an ops table that may be handed out."""
    head = variable.tokens[: variable.tokens.index("=")] if "=" in variable.tokens else ()
    qualifiers = [token for token in head if token in ("const", "*")]
    functions = {item.name for item in siblings if item.kind is Kind.FUNCTION}
    return qualifiers[-1:] == ["const"] and not functions.intersection(variable.tokens)


def _is_locking(callee: str) -> bool:
    found = primitives.operation(callee)
    return found is not None and found.resource is Resource.LOCK


def _affects_lifetime(callee: str) -> bool:
    """It counts a reference, frees, or waits for an object's users. An allocation is no risk."""
    if found := primitives.operation(callee):
        return found.resource is not Resource.LOCK and found != (Resource.MEMORY, True)
    return callee in primitives.RCU_BARRIERS or primitives.waits(callee)


def semantic_role(
    tags: Sequence[RiskTag], added: Sequence[str], removed: Sequence[str]
) -> SemanticRole:
    if RiskTag.STRUCT_ABI in tags:
        return SemanticRole.STRUCT_ABI_CHANGE
    if RiskTag.INIT_FUNCTION in tags:
        return SemanticRole.INIT_PATH_CHANGE
    if RiskTag.STATIC_DATA in tags or RiskTag.GLOBAL_DATA in tags:
        return SemanticRole.DATA_CHANGE
    new, both = "\n".join(added), "\n".join([*added, *removed])
    if both and all(_LOGGING.match(line) for line in both.split("\n")):
        return SemanticRole.LOGGING_ONLY
    # A check that is added usually brings an unlock or a free along, on its new error path.
    adds_check = _CHECK.search(new) and re.search(r"\b(return|goto)\b", new)
    elsewhere = "\n".join(removed) if adds_check else both
    called = re.findall(r"(\w+) ?\(", elsewhere)
    if any(map(_is_locking, called)):
        return SemanticRole.LOCKING_ORDER
    if any(map(_affects_lifetime, called)):
        return SemanticRole.REFCOUNT_LIFETIME
    if _CHECK.search(new):
        permission = _PERMISSION.search(new)
        return SemanticRole.PERMISSION_CHECK if permission else SemanticRole.SECURITY_BOUNDARY_CHECK
    return SemanticRole.OTHER
