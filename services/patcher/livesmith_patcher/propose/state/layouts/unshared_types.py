"""A type whose objects old and new code do not share takes the fix's layout, under a new name."""

import re
from collections.abc import Iterator, Sequence

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.users import Site, Source, exported_by, static_locals, words
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.candidate import Candidate, files_spelling, sites_spelling
from livesmith_runtime.text import first_few

# Members through which another task or an interrupt finds an object on somebody's stack.
_SHARES = re.compile(
    r"\b(h?list_(head|node)|llist_node|rb_node|wait_queue\w*|completion|\w*work(_struct)?"
    r"|timer_list|hrtimer|rcu_head|\w*lock_t|mutex|atomic\w*_t|refcount_t|kref) \w"
)
_ENDIAN = re.compile(r"__(le|be)\d+")


def set_apart_if_unshared(candidate: Candidate, old: Site, new: Site) -> None:
    if re.fullmatch(r"(struct|union) \w+", new.name):
        makers = _stack_users(candidate, old, new)
        if makers or _is_a_format(candidate, new):
            _set_apart(candidate, new, makers)


def _stack_users(candidate: Candidate, old: Site, new: Site) -> list[Site]:
    """The functions that make its objects, if all of those are automatic variables."""
    if _SHARES.search(" ".join(old.item.tokens + new.item.tokens)):
        return []
    makers = []
    for tree, own in ((candidate.tree, new), (PatchedTree(candidate.target, {}), old)):
        for site in _users(tree, own):
            if _keeps_one(tree, site, own.name) or not _borrows_only(site, own.name):
                return []
            is_maker = any(_is_object(rest) for rest in _after(site.item.tokens, own.name))
            makers += [site] * (is_maker and site.item.kind is Kind.FUNCTION)
    return makers


def _is_a_format(candidate: Candidate, site: Site) -> bool:
    """Whether it describes bytes of a device, a disk or a peer, and nothing embeds it."""
    is_marked = any(token == "__packed" or _ENDIAN.match(token) for token in site.item.tokens)
    record = Program(candidate.tree).records(site.path).get(site.name) if is_marked else None
    if record is None:
        return False
    ordered = sum(bool(_ENDIAN.match(member.type.spelled)) for member in record.members)
    return (
        ("__packed" in site.item.tokens or 2 * ordered >= len(record.members))
        and not any(member.type.kind == "pointer" for member in record.members)
        and not _SHARES.search(" ".join(site.item.tokens))
        and not any(
            _keeps_one(candidate.tree, user, site.name) for user in _users(candidate.tree, site)
        )
    )


def _set_apart(candidate: Candidate, site: Site, makers: Sequence[Site]) -> None:
    """With no makers, it is a format."""
    keyword, tag = site.name.split()
    for path in list(files_spelling(candidate.tree, tag, site.path)):
        text = re.sub(rf"\b({keyword}\s+)({tag})\b", rf"\1{COPY_PREFIX}\2", candidate.read(path))
        if text != candidate.read(path):
            candidate.write(path, text)
    candidate.note_edit(
        site.path, site.name, f"Takes the fix's layout, as {keyword} {COPY_PREFIX}{tag}."
    )
    candidate.declare(site.name, f"{keyword} {COPY_PREFIX}{tag}")
    if not makers:
        candidate.review.append(
            f"{site.name} is taken to describe bytes from outside the kernel, so it has the fix's "
            "layout. Judge whether a buffer that old code filled in by it can still be waiting "
            "when new code reads it, or the reverse."
        )
        return
    named = first_few(list(dict.fromkeys(maker.name for maker in makers)), 6)
    candidate.reasons.append(
        f"Each {site.name} is on the stack of {named}. A task is switched only outside replaced "
        "functions, so it sees one layout for as long as the object lives."
    )
    candidate.review.append(
        f"{site.name} has the fix's layout. Judge whether {named} hands its address to another "
        "task or an interrupt, which may run the other version during a transition."
    )


def _users(tree: PatchedTree, definition: Site) -> Iterator[Site]:
    for site in sites_spelling(tree, definition.name.split()[-1], definition.path):
        if site.key != definition.key and any(_after(words(site.item), definition.name)):
            yield site
        elif site.key == definition.key and site.item.tokens[-2] not in ("}", "__packed"):
            yield site  # it declares a variable or a typedef too


def _after(tokens: Sequence[str], name: str) -> list[Sequence[str]]:
    """What follows each mention of the type."""
    wanted = name.split()
    return [tokens[at + 2 :] for at in range(len(tokens)) if list(tokens[at : at + 2]) == wanted]


def _is_object(rest: Sequence[str]) -> bool:
    return len(rest) > 1 and is_name(rest[0]) and rest[1] in ("=", ";", ",", "[")


def _keeps_one(tree: PatchedTree, site: Site, name: str) -> bool:
    """Whether an item stores such an object or a pointer to one, or shows the type to modules."""
    if site.item.kind is Kind.DECLARATION:
        return "(" not in site.item.tokens and "extern" in site.item.tokens
    if site.item.kind is not Kind.FUNCTION:
        return True
    exported = {exported_by(item) for item in Source(tree).items(site.path)}
    is_exported = site.name in exported and bool(_after(site.item.head, name))
    return is_exported or any(_after(local, name) for local in static_locals(site.item))


def _borrows_only(site: Site, name: str) -> bool:
    """Whether each of its pointers to the type is a parameter, or is made from one or a local."""
    tokens, head = site.item.tokens, site.item.head
    if site.item.kind is not Kind.FUNCTION:
        return True
    if "(" not in head or any(rest[:1] == ("*",) for rest in _after(head[: head.index("(")], name)):
        return False
    pointers = {rest[1] for rest in _after(tokens, name) if rest[0] == "*" and is_name(rest[1])}
    text = re.sub(rf"\( (const )?{name} \* \) (?=\w+ [;,)])", "", " ".join(tokens))
    given = "|".join(filter(is_name, head))
    safe = rf"(& \w+|NULL|{given}) [;,)]|container_of \( ({given}) ,"
    made = rf"(?<!-> )(?<!\. )\b({'|'.join(pointers)}) = (?!{safe})" if pointers else r"$^"
    return not re.search(rf"{made}|\( (const )?{name} (\* )?\)", text)
