"""The one operation behind most workarounds: copy under a new name, and redirect the users.

What a patchable C file defines is copied once, in that file, where its static helpers are. What a
header or lib/ defines is copied into each file that needs it. Functions go at the end of the file,
so that no line moves.
"""

import posixpath
import re
from collections.abc import Callable, Iterable

from livesmith_contracts.advice import COPY_PREFIX, PlannedEdit
from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.edits import Editor, redirected, without_markers
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.c.users import (
    DEFINITIONS,
    IDLE_SECTIONS,
    Site,
    Source,
    declarator,
    in_lib,
    is_constant,
    is_static,
    names,
    static_locals,
    uses,
)
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.propose.context import Proposal
from livesmith_patcher.propose.kpatch.chain import MAX_COPIES, Chain


def copied(source: Source, chain: Chain, adapt: Callable[[str], str] = str) -> Proposal:
    """`adapt` is a further change to the text of each copy and of each redirected function."""
    return _Copier(source, chain, adapt).rewritten()


class _Copier:
    def __init__(self, source: Source, chain: Chain, adapt: Callable[[str], str]) -> None:
        self._source, self._chain, self._adapt = source, chain, adapt
        self._target = source.target
        self._pristine = Source(PatchedTree(self._target, {}))
        self._editors: dict[str, Editor] = {}
        self._sites = [*chain.retired, *chain.borrowed]
        # The originals that the patched objects have in any case: globals, and what those call.
        self._alive = [
            site
            for site in chain.retired
            if not (self._travels(site) or is_static(site.item) or self._can_vanish(site))
        ]
        for user in self._alive:
            self._alive += [s for s in chain.retired if s not in self._alive and _needs(user, s)]
        self._needs: dict[Site, list[Site]] = {}
        for site in self._sites:  # which grows by the helpers that have to come along
            self._sites += [helper for helper in self._helpers(site) if helper not in self._sites]
            if len(self._sites) > 2 * MAX_COPIES:
                raise Refused(
                    f"A copy of {self._sites[0].name} would need too much of {site.path}."
                )
        for site in self._sites:
            self._needs[site] = [other for other in self._sites if _needs(site, other)]
        if len({site.name for site in self._sites}) < len(self._sites):
            raise Refused("Two of the functions that would be copied have the same name.")
        # For each file, the copies that it defines or declares.
        self._wanted: dict[str, list[Site]] = {}
        for user, used in chain.redirected.items():
            self._want(user.path, used)

    def rewritten(self) -> Proposal:
        for user, used in self._chain.redirected.items():
            editor = self._editor(user.path)
            text = redirected(editor.of(user.item), (site.item for site in used))
            if self._source.is_hidden_syscall(user):
                # kpatch's form of the macro moves the body into a new function.
                text = text.replace("SYSCALL_DEFINE", "KPATCH_SYSCALL_DEFINE", 1)
                include = '#include "kpatch-syscall.h"\n'
                editor.put_before(user.item, self._source.items(user.path), include)
            editor.replace(user.item, self._adapt(text))
        tails = {host: self._furnish(host) for host in self._wanted}
        for site in (*self._chain.retired, *self._chain.declarations):
            self._restore(site)
        texts = {path: editor.text + tails.get(path, "") for path, editor in self._editors.items()}
        texts |= {
            path: self._target.read(path) or ""
            for path in texts
            if self._is_spent(path, texts[path])
        }
        edits = [
            PlannedEdit(
                file=site.path, function=site.name, description="It stays as the target has it."
            )
            for site in self._chain.retired
        ]
        edits += [
            PlannedEdit(
                file=user.path,
                function=user.name,
                description=f"Uses {', '.join(COPY_PREFIX + site.name for site in used)}."
                if used
                else "Is put in a form that kpatch can carry.",
            )
            for user, used in self._chain.redirected.items()
        ]
        claims = tuple(site.key for site in self._sites)
        return Proposal(
            self._source.tree.edited(texts), tuple(edits), Correspondence(copied=claims)
        )

    def _editor(self, path: str) -> Editor:
        if path not in self._editors:
            self._editors[path] = Editor(self._source.tree.read(path) or "")
        return self._editors[path]

    def _travels(self, site: Site) -> bool:
        return (
            site.item.kind is Kind.MACRO
            or site.path.endswith(".h")
            or in_lib(self._target, site.path)
        )

    def _can_vanish(self, site: Site) -> bool:
        """A global `inline` function has no hook, so gcc must not compile it differently.

        gcc is free to, once its callees have other callers. As `extern inline` it is not compiled.
        """
        if "inline" not in site.item.head or is_static(site.item) or self._must_stay(site):
            return False
        moved = {*self._chain.retired, *self._chain.redirected}
        users = (user for user in self._source.mentions(site) if user.path == site.path)
        return all(user in moved or user.item.kind is Kind.DECLARATION for user in users)

    def _want(self, host: str, sites: Iterable[Site]) -> None:
        wanted = self._wanted.setdefault(host, [])
        for site in sites:
            if site not in wanted:
                wanted.append(site)
                here = host == site.path or self._travels(site)
                self._want(*((host, self._needs[site]) if here else (site.path, [site])))

    def _helpers(self, site: Site) -> list[Site]:
        """What else of its own file a copy has to take along."""
        if site.path.endswith(".h"):
            return []
        named = names(site.item)
        others = [Site(site.path, item) for item in self._source.items(site.path)]
        others = [other for other in others if other != site and _offers(other.item) & named]
        if in_lib(self._target, site.path):
            return [other for other in others if _is_private(other, site)]
        if site in self._chain.borrowed or (site in self._chain.retired and not self._stays(site)):
            return []
        # With a second caller, gcc would no longer inline a helper into the original, which would
        # then change although nothing can replace it.
        return list(filter(self._was_inlined, others))

    def _stays(self, site: Site) -> bool:
        return site in self._alive or self._must_stay(site)

    def _was_inlined(self, site: Site) -> bool:
        item = site.item
        if item.kind is not Kind.FUNCTION or not is_static(item) or static_locals(item):
            return False
        copies = survey_of(self._target).copies(*site.key)
        forced = "__always_inline" in item.head
        return bool(copies) and not forced and all(copy.name != item.name for copy in copies or ())

    def _must_stay(self, site: Site) -> bool:
        """kpatch minds if a function leaves a shared section, or takes a static local with it."""
        copies = survey_of(self._target).copies(*site.key) or ()
        emitted = any(copy.name == site.name and not copy.is_clone for copy in copies)
        return emitted and bool({*IDLE_SECTIONS} & {*site.item.head} or static_locals(site.item))

    def _furnish(self, host: str) -> str:
        """Declares each copy above its first user, and gives what goes at the end of the file."""
        wanted = sorted(self._wanted[host], key=lambda site: (site.path, site.item.first_line))
        # A table may hold a function's name, and a macro anything.
        left = sorted(wanted, key=lambda site: site.item.kind is not Kind.MACRO)
        users = [user for user in self._chain.redirected if user.path == host]
        for user in sorted(users, key=lambda user: user.item.first_line):
            seen = list(self._chain.redirected[user])
            for site in seen:
                if site.item.kind is not Kind.FUNCTION:
                    seen += [other for other in self._needs[site] if other not in seen]
            if early := self._declared([site for site in left if site in seen], host, " "):
                self._editor(host).put_before(user.item, self._source.items(host), early)
            left = [site for site in left if site not in seen]
        functions = [s for s in wanted if s.item.kind is Kind.FUNCTION and self._defines(host, s)]
        parts = [self._includes(host, wanted), self._declared(left, host, "\n")]
        parts += [self._definition(site) for site in functions]
        parts.append(self._passed_over(host))
        self._editor(host)
        return "".join(f"\n{part}" for part in parts if part)

    def _passed_over(self, host: str) -> str:
        """New callers make gcc reorder a shared section. The audit sees that it does no more."""
        originals = (s for s in self._chain.retired if s.path == host and self._stays(s))
        sections = {IDLE_SECTIONS[t] for s in originals for t in s.item.head if t in IDLE_SECTIONS}
        lines = "".join(f'KPATCH_IGNORE_SECTION("{name}");\n' for name in sorted(sections))
        return lines and f'#include "kpatch-macros.h"\n{lines}'

    def _defines(self, host: str, site: Site) -> bool:
        return host == site.path or self._travels(site)

    def _declared(self, sites: list[Site], host: str, between: str) -> str:
        whole = [s for s in sites if s.item.kind is not Kind.FUNCTION and self._defines(host, s)]
        heads = [outline(self._definition(site))[0] for site in sites if site not in whole]
        line = between.join(
            f"{'' if is_static(head) else 'extern '}{spelled(declarator(head))};" for head in heads
        )
        return "".join(map(self._definition, whole)) + (line and f"{line}\n")

    def _definition(self, site: Site) -> str:
        text = Editor(self._source.tree.read(site.path) or "").of(site.item)
        renamed = [s.item for s in (site, *self._needs[site]) if s.item.kind is not Kind.TYPE]
        text = self._adapt(redirected(text, renamed))
        if site.item.kind in (Kind.MACRO, Kind.TYPE):
            return text
        text = without_markers(text, (*IDLE_SECTIONS, "extern", "__visible"))
        shared = any(site in sites for host, sites in self._wanted.items() if host != site.path)
        stays_global = shared and not self._travels(site)
        if is_static(site.item):
            return text
        return without_markers(text, ["inline"]) if stays_global else f"static {text}"

    def _includes(self, host: str, sites: list[Site]) -> str:
        """Those of the files in lib/ that the copies come from."""
        has = {item.name for item in self._source.items(host)}
        found = []
        for home in dict.fromkeys(s.path for s in sites if in_lib(self._target, s.path)):
            for item in (item for item in self._source.items(home) if item.name not in has):
                if named := re.fullmatch(
                    r'#include ([<"])(.*)[>"]',
                    item.name.replace(" ", "").replace("#include", "#include "),
                ):
                    beside = posixpath.join(posixpath.dirname(home), named[2])
                    if named[1] == '"' and self._target.read(beside) is not None:
                        found.append(
                            f'#include "{posixpath.relpath(beside, posixpath.dirname(host))}"\n'
                        )
                    else:
                        found.append(f"#include <{named[2]}>\n")
        return "".join(dict.fromkeys(found))

    def _restore(self, site: Site) -> None:
        item, editor = site.item, self._editor(site.path)
        was = [
            o for o in self._pristine.items(site.path) if (o.kind, o.name) == (item.kind, item.name)
        ]
        text = Editor(self._target.read(site.path) or "").of(was[0]) if was else ""
        if any(old.tokens == item.tokens for old in was):
            text = editor.of(item)
        unused = was and item.kind in (Kind.FUNCTION, Kind.VARIABLE) and is_static(was[0])
        if unused and not self._travels(site) and site not in self._alive:
            marker = "__used" if self._must_stay(site) else "__maybe_unused"
            text = re.sub(r"\bstatic\b", f"static {marker}", text, count=1)
        elif was and site in self._chain.retired and not self._travels(site):
            text = f"extern {text}" if self._can_vanish(site) else text
        editor.replace(item, text)

    def _is_spent(self, path: str, text: str) -> bool:
        """Whether nothing of the fix has to stay in a file. Even a comment would move its lines."""
        if in_lib(self._target, path):
            return True
        left = changes(self._target.read(path), text) if path.endswith(".h") else None
        return left is not None and all(
            c.new is None and c.item.kind in (*DEFINITIONS, Kind.DECLARATION) for c in left
        )


def _needs(site: Site, other: Site) -> bool:
    if other.item.kind is Kind.TYPE:
        return (
            site != other
            and site.path == other.path
            and bool(_offers(other.item) & names(site.item))
        )
    return site != other and bool(uses(site.item, other.item))


def _offers(item: Item) -> set[str]:
    """The names that an item defines."""
    if item.kind is Kind.MACRO_CALL:  # such as `static DEFINE_MUTEX(lock)`
        return set(re.findall(r"\((\w+)", item.name)) if is_static(item) else set()
    if item.kind is Kind.TYPE and "enum" in item.head:
        pairs = zip(item.tokens, item.tokens[1:], strict=False)
        return {b for a, b in pairs if a in ("{", ",", "enum", "}") and is_name(b)}
    return set(item.name.split()[-1:]) if item.kind in (*DEFINITIONS, Kind.TYPE) else set()


def _is_private(other: Site, user: Site) -> bool:
    """Whether another file cannot see it. Raises Refused if it cannot be copied either."""
    item = other.item
    if item.kind in (Kind.MACRO, Kind.TYPE):
        return not item.tokens[0].startswith("#undef")
    if is_static(item) and item.kind is not Kind.FUNCTION and not is_constant(item):
        raise Refused(f"{user.name} uses {other}, a variable that no other file can reach.")
    return is_static(item)
