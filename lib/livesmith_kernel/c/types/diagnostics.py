"""The errors that a patch brings into the files that it changes, as libclang finds them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import lru_cache

from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.types.flags import flags
from livesmith_kernel.c.types.parsing import ask
from livesmith_kernel.c.types.written import written
from livesmith_kernel.patch import to_bytes, to_text
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target, Unit, UnitKind
from livesmith_kernel.x86_64.names import ARCH_FOLDER


class Problem(StrEnum):
    UNDECLARED = auto()  # a function, variable, constant or type
    NO_MEMBER = auto()
    NO_HEADER = auto()
    NO_LABEL = auto()
    NO_OPTION = auto()  # which no compiler reports
    ARGUMENT_COUNT = auto()
    ARGUMENT_TYPE = auto()
    OTHER = auto()


_TYPE = r"'(?:const )?([\w *]+)'(?: \(aka '[^']*'\))?"
# Only what these groups take of a message leaves the child process.
_MESSAGES = (
    (
        Problem.UNDECLARED,
        r"(?:undeclared (?:function|identifier|library function)|type name) '(\w+)'",
    ),
    (Problem.UNDECLARED, r"incomplete (?:definition of |element )?type '(?:const )?(\w+ \w+)'"),
    (Problem.UNDECLARED, r"declaration of '(\w+ \w+)' will not be visible"),
    (Problem.NO_MEMBER, rf"no member named '(\w+)' in {_TYPE}"),
    (Problem.NO_HEADER, r"^'([\w./-]+)' file not found"),
    (Problem.NO_LABEL, r"undeclared label '(\w+)'"),
    (Problem.ARGUMENT_COUNT, r"too (?:many|few) arguments"),
    # Under clang, FORTIFY_SOURCE overloads the string functions.
    (Problem.ARGUMENT_COUNT, r"no matching function for call to '(\w+)'"),
    (Problem.ARGUMENT_TYPE, rf"passing {_TYPE} to parameter of (?:incompatible )?type {_TYPE}"),
    (Problem.OTHER, ""),
)
# Of clang's warnings, those that end the kernel's build with gcc.
_STRICT = (
    "-Wno-everything",
    *(
        f"-Werror={name}"
        for name in ("implicit-function-declaration", "implicit-int", "visibility")
    ),
    *(f"-Werror={name}" for name in ("int-conversion", "incompatible-pointer-types")),
    *(f"-Werror={name}" for name in ("return-type", "return-mismatch")),
    "-Wno-incompatible-pointer-types-discards-qualifiers",
)


@dataclass(frozen=True)
class Diagnostic:
    problem: Problem
    path: str
    offset: int
    # The function, type or table that it is in.
    owner: str
    # The name at fault. For an argument, that of the function which is called.
    symbol: str
    # The struct that lacks a member, or the type of an argument and that of its parameter.
    types: tuple[str, ...] = ()

    @property
    def subject(self) -> tuple[str, str, str]:
        """What it is about, in a form that outlasts an edit."""
        return self.path, self.owner, self.symbol


def _unit_for(target: Target, path: str) -> Unit | None:
    """One that has this file. A C file that the target leaves out is read as a module's."""
    if path.startswith("arch/") and not path.startswith(f"{ARCH_FOLDER}/"):
        return None
    units = [u for u in target.reach([path]) if u.kind in (UnitKind.PATCHABLE, UnitKind.LIB)]
    if not units and path.endswith(".c"):
        return Unit(source=path, kind=UnitKind.PATCHABLE)
    folder = path.rpartition("/")[0]
    return min(units, key=lambda u: (u.path != path, not u.path.startswith(folder)), default=None)


def new_errors(tree: PatchedTree) -> list[Diagnostic]:
    """Those that the unpatched files do not have. Raises Refused if libclang cannot be run."""
    found = []
    for _, errors, old in _parses(tree):
        before = Counter(error.subject for error in old)
        for error in errors:
            before[error.subject] -= 1
            found += [error] * (before[error.subject] < 0)
    return list(dict.fromkeys(found))


def unread_files(tree: PatchedTree) -> list[str]:
    """The changed C files of which `new_errors` knows nothing. A missing header ends a parse."""
    whole = (
        f
        for f, errors, _ in _parses(tree)
        if all(e.problem is not Problem.NO_HEADER for e in errors)
    )
    return sorted(set(_c_files(tree)).difference(*whole))


def _c_files(tree: PatchedTree) -> list[str]:
    return sorted(path for path in tree.changed if path.endswith(C_SUFFIXES) and tree.read(path))


def _parses(tree: PatchedTree) -> Iterator[tuple[set[str], list[Diagnostic], list[Diagnostic]]]:
    """The files and errors of each unit and, if it has any, its errors without the patch."""
    target, paths, seen = tree.target, _c_files(tree), set[str]()
    texts = tuple((path, tree.read(path) or "") for path in paths)
    for path in sorted(paths, key=lambda path: path.endswith(".h")):
        if path not in seen and (unit := _unit_for(target, path)):
            errors, files = _errors(target, unit, texts)
            seen |= files
            is_old = errors and target.has(unit.path)
            yield files, errors, _errors(target, unit, ())[0] if is_old else []


@lru_cache(maxsize=128)
def _errors(
    target: Target, unit: Unit, texts: tuple[tuple[str, str], ...]
) -> tuple[list[Diagnostic], set[str]]:
    request = {"lines": {}, "records": [], "types_of": [], "messages": [m for _, m in _MESSAGES]}
    options = [*(flag for flag in flags(target, unit) if flag != "-w"), *_STRICT]
    answer = ask(target, unit, dict(texts), request | {"flags": options})
    tree, found = PatchedTree(target, dict(texts)), []
    for path, offset, row, groups in answer["diagnostics"]:
        text, problem = written(tree.read(path) or ""), _MESSAGES[row][0]
        offset = len(to_text(to_bytes(text.text)[:offset]))
        is_named = problem is Problem.ARGUMENT_COUNT and bool(groups)
        if problem in (Problem.ARGUMENT_COUNT, Problem.ARGUMENT_TYPE) and not is_named:
            at = text.index(offset)
            around = [k for k, end in text.partner.items() if k < at <= end and text.word(k) == "("]
            offset = text.spans[max(around) - 1][0] if around else offset
        if (
            problem in (Problem.ARGUMENT_COUNT, Problem.ARGUMENT_TYPE, Problem.OTHER)
            and not is_named
        ):
            groups = [text.word(text.index(offset)), *groups]
        owner = item.name if (item := text.item(offset)) else ""
        found.append(Diagnostic(problem, path, offset, owner, groups[0], tuple(groups[1:])))
    return found, set(answer["files"])
