"""The Kconfig options that a fix's own lines test, and that the target has never heard of.

To the compiler such an option is merely off, so the fix would vanish without an error, although
the target may have the feature under another name or with no option at all.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.tokens import tokenize
from livesmith_kernel.target import Target
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.relevance import NEVER_COMPILED
from livesmith_runtime.files import walk

OPTION = re.compile(r"\bCONFIG_\w+")
_DECLARED = re.compile(r"\n\s*(?:menu)?config\s+(\w+)")
_DEFINED = re.compile(r"#\s*define\s+(CONFIG_\w+)")


def unknown_options(target: Target, texts: Mapping[str, str | None]) -> list[Finding]:
    """`texts` are patched files. An option that the fix itself brings is not unknown."""
    brought = {name for text in texts.values() for name in _DEFINED.findall(text or "")}
    for path, text in texts.items():
        if "Kconfig" in path:
            brought |= {f"CONFIG_{name}" for name in _declared(text or "")}
    return [
        Finding(
            code=ReasonCode.UNKNOWN_OPTION,
            summary=f"The fix tests {name} in {path}, and the target has no such option, so the "
            "compiler would take it for off.",
            file=path,
            symbol=name,
        )
        for path, text in texts.items()
        if text
        and path.endswith(C_SUFFIXES)
        and "CONFIG_" in text
        and not NEVER_COMPILED.match(path)
        for name in _unknown(target, path, text, brought)
    ]


def _declared(kconfig: str) -> list[str]:
    return _DECLARED.findall(f"\n{kconfig}")


def _unknown(target: Target, path: str, text: str, brought: set[str]) -> list[str]:
    before = target.read(path) or ""
    fresh = set(OPTION.findall(text)) - set(OPTION.findall(before)) - brought
    lacking = {name for name in fresh if not has_option(target, name)}
    scope = Scope(target, path, text)  # drivers have macros of their own that look like options
    lacking = {name for name in lacking if not next(scope.definitions(name), None)}
    if not lacking:
        return []
    # Under another condition that is false, the option decides nothing.
    live = survey_of(target).compiled_texts(path, text, undecided=lacking)[0] or ""
    code = (token for token, _ in tokenize(live) if token[0] != '"')
    return sorted(lacking.intersection(OPTION.findall(" ".join(code))))


def has_option(target: Target, name: str) -> bool:
    """Whether it is on or off. A tree without a configuration is taken to have them all."""
    stated = _configured(target)
    if stated is None or not stated.isdisjoint(names := {name, name.removesuffix("_MODULE")}):
        return True
    return not _all_options(target).isdisjoint(names)


@lru_cache(maxsize=16)
def _configured(target: Target) -> frozenset[str] | None:
    text = target.read(".config")
    return None if text is None else frozenset(OPTION.findall(text))


@lru_cache(maxsize=16)
def _all_options(target: Target) -> frozenset[str]:
    return frozenset(
        f"CONFIG_{option}"
        for folder, _, names in walk(target.tree)
        for name in names
        if name.startswith("Kconfig") and Path(folder, name).is_file()
        for option in _declared(Path(folder, name).read_text(errors="replace"))
    )
