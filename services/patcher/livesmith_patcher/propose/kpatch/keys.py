"""Jump labels and static calls on a module's key, which kpatch cannot carry, as plain code."""

import posixpath
import re

from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.tokens import COMMENT, LITERAL
from livesmith_kernel.c.users import Site, Source, names, uses
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext
from livesmith_patcher.propose.kpatch.chain import MAX_COPIES, Chain
from livesmith_patcher.propose.kpatch.copying import copied

_FOUND = re.compile(
    r"^(?:(\S+)\.o: )?Found a (?:jump label|static call) at (\w+)[\w.]*\(\)\S*,? using key "
    r"(?:__SC[KT]__)?(\w+)",
    re.MULTILINE,
)
_MAX_FOUND = 200


def plain_key(context: RewriteContext) -> Proposal:
    found = sorted(set(_FOUND.findall(context.log)))[:_MAX_FOUND]
    if not found or context.tree.rejected:
        raise NotApplicable("kpatch found no jump label or static call on a module's key.")
    source, chain = Source(context.tree), Chain()
    keys = "|".join(sorted({key for _, _, key in found}))
    for stem, name, key in found:
        if not [site for site in _named(source, stem, name) if _gather(source, site, key, chain)]:
            raise Refused(f"{name} uses the key {key} in a way that has no plain form here.")
    return copied(source, chain, lambda text: _plain(text, keys))


def _plain(text: str, keys: str) -> str:
    """A static call goes to the function in its key, and to one that does nothing for NULL.

    The trampoline has no ENDBR, so a call to it through a pointer would trap on a CPU with IBT.
    """

    def plain(found: re.Match[str]) -> str:
        if not found["call"]:
            return "static_key_enabled(" if found["test"] else found[0]
        key = found["key"]
        function = f"READ_ONCE(STATIC_CALL_KEY({key}).func) ?: (void *)__static_call_return0"
        pointer = f"((typeof(&STATIC_CALL_TRAMP({key})))({function}))"
        return f"(void){pointer}" if found["call"].endswith("_cond") else pointer

    test = r"static_branch_(?:un)?likely\s*\(|static_key_(?:true|false)\s*\("
    test += r"|static_branch_maybe\s*\(\s*CONFIG_\w+\s*,\s*"
    call = rf"(?P<call>static_call(?:_cond|_mod)?)\s*\(\s*(?P<key>{keys})\s*\)"
    pattern = rf"{COMMENT}|{LITERAL}|\b(?P<test>{test})(?=[\s&(\\]*(?:{keys})\b)|\b{call}"
    return re.sub(pattern, plain, text, flags=re.DOTALL)


def _named(source: Source, stem: str, name: str) -> list[Site]:
    """kpatch gives only the base name of the object, and at times not even that."""
    units = source.target.reach(source.tree.changed)
    paths = [u.path for u in units if posixpath.basename(u.path) == f"{posixpath.basename(stem)}.c"]
    files = source.target.included_by(paths or [unit.path for unit in units])
    texts = ((path, source.tree.read(path) or "") for path in sorted(files) if path.endswith(".c"))
    return [site for path, text in texts if name in text for site in source.defining(path, name)]


def _gather(source: Source, function: Site, key: str, chain: Chain) -> bool:
    """Finds the key in the function and in what is inlined into it. A header's code is copied."""
    own = _inlined(source, function)
    headers = Scope(source.target, function.path, source.tree.read(function.path)).headers
    texts = {path: source.tree.read(path) or "" for path in (function.path, *headers)}

    def spelling(word: str) -> list[Site]:
        paths = (path for path, text in texts.items() if word in text)
        sites = (Site(path, item) for path in paths for item in source.items(path))
        return [
            site for site in sites if (site in own or _is_inline(site)) and word in names(site.item)
        ]

    def has_key(site: Site) -> bool:
        text = Editor(texts[site.path]).of(site.item)
        return _plain(text, key) != text

    holders = list(filter(has_key, spelling(key)))
    for used in holders:
        if used not in own and len(holders) <= 10 * MAX_COPIES:
            holders += [
                s for s in spelling(used.name) if s not in holders and uses(s.item, used.item)
            ]
    reached = [site for site in holders if site in own]
    for user in reached:
        needed = [s for s in holders if s not in own and s != user and uses(user.item, s.item)]
        reached += [site for site in needed if site not in reached]
        if user in own:
            known = chain.redirected.setdefault(user, [])
            known += [site for site in needed if site not in known]
        elif user not in chain.borrowed:
            chain.borrowed.append(user)
    return bool(reached)


def _is_inline(site: Site) -> bool:
    return site.item.kind is Kind.MACRO or (
        site.item.kind is Kind.FUNCTION and site.path.endswith(".h")
    )


def _inlined(source: Source, function: Site) -> list[Site]:
    """The function, and those of its file that it may hold: as the kernel's does, or new ones."""
    pristine = Source(PatchedTree(source.target, {}))
    others = [
        Site(function.path, i) for i in source.items(function.path) if i.kind is Kind.FUNCTION
    ]
    found = [function]
    for caller in found:
        called = names(caller.item)
        for site in (site for site in others if site.name in called and site not in found):
            copies = (
                survey_of(source.target).copies(*site.key) if pristine.defining(*site.key) else None
            )
            holders = {copy.name for copy in copies or ()}
            if function.name in holders or site.name not in holders:
                found.append(site)
    return found
