"""What the target calls things, as far as the context of a fix's hunks shows it."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import KEYWORD, Tokens, calls, is_name
from livesmith_patcher.propose.backport.placing.likeness import is_lock, is_partial
from livesmith_patcher.propose.backport.placing.rows import Row
from livesmith_patcher.propose.backport.placing.site import Site

# Such as BTRFS_I(inode) or tcp_sk(sk): another view of one object.
_CONVERSION = re.compile(r"([A-Z\d]+_(I|SB)|to_\w+|\w+_(sk|priv))\((\w+|\w+\(\w+\))\)")
_Name = tuple[str, str]  # what it is used as, and the word
_Seen = dict[_Name, dict[Tokens, Row]]


def learn(sites: Sequence[Site], function: str, knows: Callable[[str], bool]) -> list[Substitution]:
    """A name counts as renamed if every row agrees, and the target has no use for the old one."""
    pairs = [(a, b) for site in sites for a, b in site.pairs if b.owner == function]
    seen: _Seen = defaultdict(dict)
    for ours, theirs in pairs:
        for name, form in _correspondences(ours, theirs):
            seen[name].setdefault(form, theirs)
    body = sites[0].source.body(function)
    present = {_role(row.tokens, i) for row in body for i in range(len(row.tokens))}
    scripts = [site.script for site in sites]
    upstream = [row for script in scripts for row in (*script.old, *script.added)]
    in_use = {_role(row.tokens, i) for row in upstream for i in range(len(row.tokens))}
    had = {name for script in scripts for row in script.old for name in row.declared}
    fresh = {name for script in scripts for row in script.added for name in row.declared} - had
    found = []
    for (role, word), forms in seen.items():
        (form, row), *others = forms.items()
        if others or form == (word,) or word in fresh:
            continue
        is_taken = (role, word) in present or (role, form[0]) in in_use
        if len(form) > 1 or not (is_taken or (role == "helper" and knows(word))):
            found.append(_rule(role, word, spelled(form), function, row))
    return [*_locks(pairs, function), *found]


def doubts(rules: Sequence[Substitution]) -> Iterator[str]:
    for rule in rules:
        if rule.kind == "variable" and not is_name(rule.target):
            yield f"The fix's `{rule.upstream}` is taken to be the target's `{rule.target}`."


def _rule(role: str, upstream: str, target: str, function: str, row: Row) -> Substitution:
    return Substitution.model_validate(
        {
            "kind": role,
            "upstream": upstream,
            "target": target,
            "basis": "fix_context",
            "evidence": f"line {row.line + 1}: {row}",
            "function": function,
        }
    )


def _locks(pairs: Sequence[tuple[Row, Row]], function: str) -> Iterator[Substitution]:
    """The target may take the same lock in another way, and the fix must then do so too."""
    forms: dict[Tokens, dict[Tokens, Row]] = defaultdict(dict)
    for ours, theirs in pairs:
        if all(is_lock(row.tokens[0]) and row.tokens[-1] == ";" for row in (ours, theirs)):
            forms[ours.tokens[:-1]].setdefault(theirs.tokens[:-1], theirs)
    for call, found in forms.items():
        if len(found) == 1 and call[0] != (form := next(iter(found)))[0]:
            yield _rule("helper", spelled(call), spelled(form), function, found[form])


def _role(tokens: Tokens, index: int) -> _Name:
    word, before = tokens[index], tokens[index - 1] if index else ""
    if before in (".", "->"):
        return "field", word
    is_global = before in ("struct", "union", "enum") or word.isupper()
    return "helper" if is_global or tokens[index + 1 : index + 2] == ("(",) else "variable", word


def _correspondences(ours: Row, theirs: Row) -> Iterator[tuple[_Name, Tokens]]:
    """Each name of our row, with what stands in its place: a name, or a whole argument."""
    a, b = ours.tokens, theirs.tokens
    arguments = dict(_arguments(a, b)) if not is_partial(ours) else {}
    yield from ((("variable", word), form) for word, form in arguments.items())
    for _, i, i_end, j, j_end in difflib.SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        if i_end - i != j_end - j:
            continue
        if {*a[i:i_end], *b[j:j_end]} == {".", "->"} and 0 < i == i_end - 1 < len(a) - 1:
            # A pointer in one kernel, and the thing itself in the other. A field is so for all
            # its members.
            role = _role(a, i - 1)[0]
            member = () if role == "field" else (a[i + 1],)
            yield (role, spelled((*a[i - 1 : i + 1], *member))), (a[i - 1], b[j], *member)
        both = list(zip(range(i, i_end), range(j, j_end), strict=True))
        if all(a[x] == b[y] or (_is_word(a[x]) and _is_word(b[y])) for x, y in both):
            for x, y in both:
                name = _role(a, x)
                if _is_word(a[x]) and a[x] not in arguments and name[0] == _role(b, y)[0]:
                    yield name, (b[y],)


def _arguments(ours: Tokens, theirs: Tokens) -> Iterator[tuple[str, Tokens]]:
    """Where we pass a variable and the target passes a conversion of it."""
    others = dict(calls(theirs))
    for name, passed in calls(ours):
        if KEYWORD.fullmatch(name) or len(others.get(name, ())) != len(passed):
            continue
        for (word, *rest), form in zip(
            (p or ("",) for p in passed), others.get(name, ()), strict=True
        ):
            if not rest and _is_word(word) and _CONVERSION.fullmatch("".join(form)):
                yield word, form


def _is_word(token: str) -> bool:
    return is_name(token) and not KEYWORD.fullmatch(token)
