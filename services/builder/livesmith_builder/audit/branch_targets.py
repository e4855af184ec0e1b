"""With IBT, each address of code that the module takes must be that of an ENDBR at run time.

QEMU's emulation does not enforce IBT, so no run in the VM would show a fault here.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary import elf, kpatch_tables
from livesmith_kernel.binary.symbols import Symbol, Symbols, source_name
from livesmith_kernel.target import VMLINUX, Target, module_name
from livesmith_kernel.x86_64.ibt import BranchTargets, Landing, TakenAddress, taken_addresses

_BRANCH_TARGETS = Findings(AuditCheck.BRANCH_TARGETS)
_LIVEPATCH_SYMBOL = re.compile(r"\.klp\.sym\.([^.]+)\.(.+),(\d+)")
_ITSELF = "the livepatch"
_WHY = {
    Landing.SEALED: "The kernel overwrites its ENDBR, as nothing in {home} takes that address",
    Landing.NO_ENDBR: "It has no ENDBR in {home}",
}


class _Destination(NamedTuple):
    name: str
    distance: int
    home: str
    landing: Landing | None


def check(subject: Subject) -> Iterator[AuditFinding]:
    assert subject.module is not None
    module, symbols = BranchTargets(subject.module), Symbols(subject.module)
    names = module.symbol_names()
    traps: dict[tuple[_Destination, str], list[str]] = defaultdict(list)
    for taken in taken_addresses(module):
        section = module.sections[taken.section].name
        # ftrace enters a replacement by a return, which needs no ENDBR.
        if section in (kpatch_tables.FUNCTIONS, kpatch_tables.FORCED):
            continue
        to = _own(module, symbols, taken) or _foreign(subject.target, names[taken.symbol], taken)
        user = symbols.covering(taken.section, taken.offset)
        if to.landing in (None, Landing.ENDBR) or _is_own_label(user, to):
            continue
        pairs = [pair for pair in subject.pairs if user and _holds(pair, user)]
        if not any(_took_it_before(pair, user, to) for pair in pairs or subject.pairs):
            traps[to, (pairs or subject.pairs)[0].unit.path].append(user.name if user else section)
    for (to, path), users in traps.items():
        assert to.landing is not None
        address = f"{to.name}{to.distance:+#x}" if to.distance else to.name
        yield _BRANCH_TARGETS.block(
            ReasonCode.MISSING_ENDBR,
            f"The module takes the address of {address}. {_WHY[to.landing].format(home=to.home)}, "
            "so a call through that pointer crashes a CPU that enforces indirect branch tracking.",
            [f"the module's relocations refer to {address} from {listed(users)}"],
            path,
            to.name,
        )


def _own(module: BranchTargets, symbols: Symbols, taken: TakenAddress) -> _Destination | None:
    _, _, home, value, _ = module.symbols[taken.symbol]
    if home in (elf.SHN_UNDEF, elf.SHN_LIVEPATCH):
        return None
    at = value + taken.distance
    landing, owner = module.landing(home, at), symbols.covering(home, at)
    if owner:
        return _Destination(owner.name, at - owner.start, _ITSELF, landing)
    return _Destination(module.sections[home].name if landing else "", at, _ITSELF, landing)


def _foreign(target: Target, spelled: str, taken: TakenAddress) -> _Destination:
    if livepatch := _LIVEPATCH_SYMBOL.fullmatch(spelled):
        home, name = livepatch[1], livepatch[2]
        _, info, section, value, size = _object(target, home).at_position(name, int(livepatch[3]))
    else:
        home, name = _exporters(target)[spelled], spelled
        _, info, section, value, size = _object(target, home).exported(name)
    # Such as _stext, which marks where some code begins and is no function.
    is_marker = not size and info & 15 != elf.STT_FUNC
    landing = None if is_marker else _object(target, home).landing(section, value + taken.distance)
    return _Destination(name, taken.distance, home, landing)


def _is_own_label(user: Symbol | None, to: _Destination) -> bool:
    """A place within the function itself, as _THIS_IP_ takes for a message."""
    is_within = to.distance > 0 or ".cold" in to.name
    return bool(user and is_within and source_name(user.name) == source_name(to.name))


def _holds(pair: Pair, user: Symbol) -> bool:
    is_its_file = user.file in ("", pair.unit.path.rpartition("/")[2])
    return is_its_file and source_name(user.name) in map(source_name, pair.carried)


def _took_it_before(pair: Pair, user: Symbol | None, to: _Destination) -> bool:
    """Whether the kernel's same code takes an address that is not for calling.

    An update of a static call names the trampoline, and some code compares with an entry point.
    """
    if to.landing is not Landing.NO_ENDBR or to.home == _ITSELF:
        return False
    old = elf.ObjectFile(pair.old.file.read_bytes())
    names = old.symbol_names()
    takers = [
        pair.old.symbols.covering(taken.section, taken.offset)
        for taken in taken_addresses(old)
        if (names[taken.symbol], taken.distance) == (to.name, to.distance)
    ]
    if user is None:
        return None in takers
    sources = pair.new.sources_of(user)
    return any(taker and source_name(taker.name) in sources for taker in takers)


@lru_cache(maxsize=8)
def _object(target: Target, name: str) -> BranchTargets:
    if name == VMLINUX:
        return BranchTargets.mapped(target.vmlinux)
    files = {module_name(parent): parent for unit in target.units for parent in unit.parents}
    return BranchTargets.mapped(target.debug_modules / files[name])


@lru_cache(maxsize=2)
def _exporters(target: Target) -> dict[str, str]:
    rows = (line.split("\t") for line in (target.tree / "Module.symvers").read_text().splitlines())
    return {row[1]: module_name(row[2]) for row in rows}
