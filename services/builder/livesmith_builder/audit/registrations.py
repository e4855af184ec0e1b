"""What special sections say about a function, and which of that a livepatch cannot change."""

import re
from collections import Counter
from collections.abc import Iterator

from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.symbols import Symbol, source_name
from livesmith_kernel.x86_64.objtool import RUNTIME_CONSTANT

_HUNKS = Findings(AuditCheck.HUNKS)
_FTRACE_SITES = "__mcount_loc"
# kpatch-build puts a function's entries of these into the module, and the loader applies them.
_WITH_THE_CODE = re.compile(
    r"__(bug_table|jump_table|ex_table|mcount_loc|patchable_function_entries)|\.smp_locks"
    r"|\.(alt|para)instructions|\.\w+_sites|\.ibt_endbr_seal|\.orc_\w+|\.rodata.*"
)
# A livepatch reaches a symbol whether or not it is exported.
_EXPORTS = re.compile(r"_+ksymtab.*|\.export_symbol")


def differing_sections(pair: Pair, symbol: Symbol) -> set[str]:
    """The special sections whose entries for a function are not the same in the two builds."""
    before = pair.old.symbols.by_name.get(symbol.name)
    old = pair.old.side_tables.of(before) if before else Counter()
    new = pair.new.side_tables.of(symbol)
    return {e.section for e in (old - new) + (new - old) if not _EXPORTS.fullmatch(e.section)}


def check(subject: Subject) -> Iterator[AuditFinding]:
    for pair in subject.pairs:
        for symbol in (symbol for symbol in pair.carried.values() if symbol.is_function):
            yield from _left_in_the_kernel(pair, symbol)


def _left_in_the_kernel(pair: Pair, symbol: Symbol) -> Iterator[AuditFinding]:
    name, sections = source_name(symbol.name), differing_sections(pair, symbol)
    code, path = ReasonCode.FIX_NOT_IN_MODULE, pair.unit.path
    has_a_site = any(e.section == _FTRACE_SITES for e in pair.new.side_tables.of(symbol))
    if _FTRACE_SITES in sections and not has_a_site:
        summary = (
            f"The fix keeps {name} from being traced. A livepatch enters it through the old "
            "function's ftrace site, so that site stays, and tracers can still attach to it."
        )
        evidence = [f"{pair.unit.object}: only the original has {name} in {_FTRACE_SITES}"]
        yield _HUNKS.block(code, summary, evidence, path, name)
    # code_patching.py has more to say of a constant that is filled in at boot.
    judged_apart = set(filter(RUNTIME_CONSTANT.fullmatch, sections))
    if fixed := {s for s in sections - judged_apart if not _WITH_THE_CODE.fullmatch(s)}:
        summary = (
            f"The fix changes how {name} is registered in {listed(fixed)}. The kernel read that "
            "from its own image, and does not read it from a livepatch."
        )
        evidence = [f"{pair.unit.object}: the entries of {name} in {listed(fixed)} differ"]
        yield _HUNKS.block(code, summary, evidence, path, name)
