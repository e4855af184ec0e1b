"""Signs of trouble in the kernel's log and in its taint."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from livesmith_runtime.text import one_line

# What a guest also reports when its host stops running it for a while.
_LATENESS = (
    r"soft lockup|hard LOCKUP|detected (expedited )?stall|kthread starved|blocked for more than"
    r"|workqueue lockup|NETDEV WATCHDOG|unregister_netdevice: waiting"
)
_TROUBLE = re.compile(
    r"WARNING:|BUG:|kernel BUG at|Oops|Kernel panic|general protection fault|Call Trace:|UBSAN:"
    rf"|refcount_t:|list_(add|del) corruption|Invalid padding area|{_LATENESS}"
)
_RECORD = re.compile(r"^(\d+),(\d+),(\d+),[^;\n]*;(.*)$", re.MULTILINE)
# Why a load failed with a bare EINVAL or ENOENT.
_UNRESOLVED = re.compile(
    r"(?:Unknown symbol|disagrees about version of symbol) \S+|module uses symbol .*"
    r"|(?<=livepatch: )(?:symbol .* not found|unresolvable ambiguity|invalid access to vmlinux).*"
)
_TAINT_LETTERS = "PFSRMBUDAWCIOELKXTN"
_OWN_TAINT = "OEK"  # out of tree, signed by no key that the kernel knows, live patched


@dataclass(frozen=True)
class Record:
    sequence: int
    from_kernel: bool  # programs may write to the log too
    line: str


def records(kmsg: str) -> list[Record]:
    """From the format of /dev/kmsg."""
    return [
        Record(int(sequence), int(priority) < 8, f"[{int(time) / 1e6:12.6f}] {text}")
        for priority, sequence, time, text in _RECORD.findall(kmsg)
    ]


def problems_in(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(one_line(line) for line in lines if _TROUBLE.search(line))[:20]


def unresolved_symbols(log: str) -> list[str]:
    """The kernel's words on each symbol that it could not give a module."""
    return list(dict.fromkeys(map(one_line, _UNRESOLVED.findall(log))))


def is_lateness(problem: str) -> bool:
    return re.search(_LATENESS, problem) is not None


def taint_letters(taint: int) -> str:
    return "".join(
        _TAINT_LETTERS[bit : bit + 1] or "?"
        for bit in range(taint.bit_length())
        if taint >> bit & 1
    )


def foreign_taint(before: int, after: int) -> str:
    """The new flags that a livepatch does not set merely by being one."""
    return "".join(flag for flag in taint_letters(after & ~before) if flag not in _OWN_TAINT)
