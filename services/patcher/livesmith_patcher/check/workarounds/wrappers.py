"""Checks that a wrapper's address may stand in for that of the function which it calls."""

import re
from collections.abc import Iterator, Sequence

from livesmith_contracts.advice import WRAPPER_PREFIX
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.users import NOT_A_USE, Site, Source, special_section, uses, words
from livesmith_patcher.check.verdict import Verdict

# On spaced tokens. gcc confirms that the two have one type, so no argument is converted.
_WRAPPER = re.compile(
    rf"(?P<head>static (?:[\w*]+ )+(?P<own>{WRAPPER_PREFIX}(?P<name>\w+)) "
    r"\( (?P<parameters>[^{};]*) \)) \{ "
    r"_Static_assert \( __builtin_types_compatible_p \( typeof \( (?P=name) \) , "
    r'typeof \( (?P=own) \) \) , "" \) ; '
    r"return \( (?P=name) \) \( (?P<arguments>(?:\w+ (?:, )?)*)\) ; \}"
)
_SHOWN = (
    "Each wrapper has its function's type, and only passes its arguments on to that. Its address "
    "stands where the fix has the function's, and nothing else changes."
)


def judge_wrappers(
    fixed: Source, proposed: Source, paths: Sequence[str], wrapped: Sequence[str]
) -> Verdict:
    """Raises Refused if the patch is wrong."""
    own = {WRAPPER_PREFIX + name: name for name in wrapped}
    wrappers: list[Site] = []
    for path in paths:
        added = [item for item in proposed.items(path) if item.name in own]
        rest = [item for item in proposed.items(path) if item.name not in own]
        here = {item.name: own[item.name] for item in added}
        back = [tuple(here.get(token, token) for token in item.tokens) for item in rest]
        if back != [item.tokens for item in fixed.items(path)]:
            raise Refused(f"The workaround changes {path} beyond taking a wrapper's address.")
        for name in here:
            wrappers.append(_wrapper(path, [item for item in added if item.name == name]))
            _confirm_same_name(wrappers[-1], rest, own[name])
    doubts = (d for name in wrapped for d in _other_addresses(proposed, wrappers, name))
    return Verdict(differences=tuple(dict.fromkeys(doubts)), shown=(_SHOWN,))


def _wrapper(path: str, items: list[Item]) -> Site:
    """Of its prototypes and its definition."""
    site = Site(path, items[-1])
    found = _WRAPPER.fullmatch(" ".join(site.item.tokens))
    if not found or special_section(site.item):
        raise Refused(f"{site} does more than call the function that it wraps.")
    if any(" ".join(item.tokens) != f"{found['head']} ;" for item in items[:-1]):
        raise Refused(f"{site} is declared otherwise than it is defined.")
    # What is left of each parameter ends with its name.
    plain = re.sub(r" \[ [^\]]*\]| \) \( [^()]*\)", "", found["parameters"])
    declared = [each.split(" ")[-1] for each in plain.split(" , ") if each != "void"]
    if found["arguments"].replace(",", " ").split() != declared or found["name"] in declared:
        raise Refused(f"{site} does not pass its arguments on as it got them.")
    return site


def _confirm_same_name(wrapper: Site, rest: list[Item], name: str) -> None:
    """The name must mean the function at each use, and in the wrapper."""
    if any(item.kind is Kind.MACRO and item.name == name for item in rest):
        raise Refused(f"{name} is also a macro in {wrapper.path}.")
    for item in rest:
        named = [at for at, word in enumerate(words(item)) if word == wrapper.name]
        is_member = any(words(item)[at - 1] in NOT_A_USE for at in named)
        if named and (is_member or uses(item, wrapper.item) != named):
            raise Refused(f"{Site(wrapper.path, item)} means something else by {name}.")


def _other_addresses(proposed: Source, wrappers: list[Site], name: str) -> Iterator[str]:
    """Code that compares two pointers to the function would find them different."""
    own = [wrapper for wrapper in wrappers if wrapper.name == WRAPPER_PREFIX + name]
    if not own:
        raise Refused(f"The workaround has no wrapper for {name}.")
    if len(own) > 1:
        yield f"{len(own)} files each have a wrapper for {name}, and their addresses differ."
    elsewhere = Site(own[0].path, Item(Kind.FUNCTION, name, 0, 0, (name, "(", ")", "{", "}")))
    function = next(iter(proposed.defining(own[0].path, name)), elsewhere)
    for user in proposed.mentions(function):
        found = (*words(user.item), "")
        if user not in own and any(found[at + 1] != "(" for at in uses(user.item, function.item)):
            yield f"{user} still takes the address of {name}, which is not that of its wrapper."
