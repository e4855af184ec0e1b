"""Variables and tables. A livepatch changes none of the kernel's; at most it brings a copy."""

import re
from collections import defaultdict
from collections.abc import Iterator

from livesmith_builder.audit.callbacks import of_objects
from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_builder.audit.values import Body, Program
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.symbols import Symbol, Symbols, source_name

_DATA = Findings(AuditCheck.DATA)
_CHANGED = ReasonCode.STRUCT_OR_DATA_CHANGE
# Sections that only describe the code, or that matter only while the kernel is being linked.
_DESCRIPTIVE = re.compile(
    r"\.modinfo|\.discard|\.note|\.printk_index|__dyndbg|__verbose|_*ksymtab|__kstrtab|_*kcrctab"
    r"|\.export_symbol|\.kpatch\.|\.BTF_ids|\.data\.+once|__tracepoint_check"
)
# What macros such as WARN_ONCE and printk_ratelimited keep for themselves, and gcc's own tables.
# KPATCH_SYSCALL_DEFINE blanks a syscall's entries for tracing, and the kernel's own stay right.
_BOOKKEEPING = re.compile(
    r"(__func__|__FUNCTION__|__key|__warned|__already_done|__print_once|_rs|_entry\w*|CSWTCH"
    r"|__UNIQUE_ID_\w+|__mod_\w+_device_table|__(event_enter|event_exit|p_syscall_meta)__\w+)$"
)
# The kernel finds what is in any other section by walking it, as with initcalls and parameters.
_PLAIN_SECTION = re.compile(r"\.(data|bss|rodata)\b")


def is_state(symbol: Symbol) -> bool:
    """Whether a variable is the code's own, as opposed to bookkeeping."""
    name = source_name(symbol.name)
    return not (_DESCRIPTIVE.match(symbol.section) or _BOOKKEEPING.match(name))


def check(subject: Subject) -> Iterator[AuditFinding]:
    objects = of_objects(subject, Program([pair.new for pair in subject.pairs])).values()
    tended = [body for each in objects for body in {act.body for act in each.acts}]
    for pair in subject.pairs:
        old, new = _by_source_name(pair.old.symbols), _by_source_name(pair.new.symbols)
        yield from _static_locals(pair, old, new, tended)
        for name, symbols in new.items():
            known = [pair.old.symbols.content(symbol) for symbol in old.get(name, ())]
            for symbol in symbols:
                if pair.new.symbols.content(symbol) in known:
                    continue
                if known and (symbol.name == name or len(known) == len(symbols)):
                    yield from _changed(subject, pair, symbol)
                elif not _PLAIN_SECTION.match(symbol.section) and symbol.name not in pair.carried:
                    yield _registration(pair, symbol, "adds")
        for name in old.keys() - new.keys():
            if not _PLAIN_SECTION.match(old[name][0].section):
                yield _registration(pair, old[name][0], "removes")


def changed_tables(pair: Pair) -> set[str]:
    """The constants that hold something else after the patch."""
    old, new = pair.old.symbols, pair.new.symbols
    before = _by_source_name(old)
    return {
        name
        for name, symbols in _by_source_name(new).items()
        for symbol in symbols
        if name in before and not symbol.writable
        if new.content(symbol) not in map(old.content, before[name])
    }


def _by_source_name(symbols: Symbols) -> dict[str, list[Symbol]]:
    """A static local's number moves whenever another is added."""
    found: dict[str, list[Symbol]] = defaultdict(list)
    for symbol in filter(is_state, symbols.variables):
        found[source_name(symbol.name)].append(symbol)
    return dict(found)


def _changed(subject: Subject, pair: Pair, symbol: Symbol) -> Iterator[AuditFinding]:
    name, path = source_name(symbol.name), pair.unit.path
    users = pair.new.symbols.users.get(symbol.name, [])
    evidence = [f"{pair.unit.object}: {symbol.name} in {symbol.section} differs"]
    evidence += [
        f"{user.name} refers to it, and is {'in' if user.name in pair.carried else 'outside'} "
        "the module"
        for user in users
    ]
    left = [user.name for user in users if user.name not in pair.carried]
    if symbol.is_global:
        others = list(subject.sources.users_elsewhere(name, pair.unit))
        evidence += [f"{item.name} in {file} refers to it" for file, item in others]
        left += [item.name for _, item in others]
    if symbol.writable:
        why = "the running kernel's copy keeps the value that it has"
    elif left:
        why = f"{listed(left)} would go on using the old one"
    elif symbol.name not in pair.carried:
        why = "the module does not hold the new one"
    else:
        return  # every user gets the new copy, and the check of pointers sees where that goes
    yield _DATA.block(_CHANGED, f"The fix changes {name}, and {why}.", evidence, path, name)


def _registration(pair: Pair, symbol: Symbol, verb: str) -> AuditFinding:
    return _DATA.block(
        ReasonCode.FIX_NOT_IN_MODULE,
        f"The fix {verb} {symbol.name}, which the kernel reads only when it boots or loads a "
        "module, so a livepatch leaves that part out.",
        [f"{pair.unit.object}: {symbol.name} is in {symbol.section} of only one build"],
        pair.unit.path,
        symbol.name,
    )


def _static_locals(
    pair: Pair, old: dict[str, list[Symbol]], new: dict[str, list[Symbol]], tended: list[Body]
) -> Iterator[AuditFinding]:
    """A variable in the module starts from its initial value. That is wrong if it had a past."""
    own = [s for symbols in new.values() for s in symbols if s.writable and s.name in pair.carried]
    abandoned = [s for name in old.keys() - new.keys() for s in old[name] if s.writable]
    for symbol in own:
        name = source_name(symbol.name)
        users = [user.name for user in pair.new.symbols.users.get(symbol.name, ())]
        evidence = [f"the module holds {symbol.name} in {symbol.section}, for {listed(users)}"]
        if name not in old and any(body.function.mentions(name) for body in tended):
            continue  # what callbacks do is a finding of its own
        earlier = old[name] if len(old.get(name, ())) >= len(new[name]) else abandoned
        if earlier:
            evidence += [f"the original {pair.unit.object} has {past.name}" for past in earlier]
            yield _DATA.block(
                ReasonCode.STATIC_LOCAL,
                f"The module has its own {name} in place of the kernel's "
                f"{source_name(earlier[0].name)}, so the value that this has reached is lost.",
                evidence,
                pair.unit.path,
                name,
            )
        else:
            yield _DATA.caveat(
                f"The new variable {name} lives in the module, and starts from its initial value "
                "whenever the module is loaded or replaced.",
                evidence,
                pair.unit.path,
                name,
            )
