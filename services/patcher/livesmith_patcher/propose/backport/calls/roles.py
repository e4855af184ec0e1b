"""What an argument is for, as far as its words and its type tell."""

import re

from livesmith_patcher.propose.backport.calls.declarations import Tokens, Type

EXTACK = Type("struct netlink_ext_ack", 1)
_DIAGNOSTIC = re.compile(r"extack|__(func|FILE|LINE)__|_(RET|THIS)_IP_|SKB_DROP_REASON_\w+")
_DIAGNOSTIC_PARAMETER = re.compile(r"extack|func(tion)?(_name)?|caller|file|line|ip|(drop_)?reason")
_WEIGHTY = {
    "a lock": r"\w*lock\w*|mutex|r?w?sem|held|rcu|rtnl|atomic|sleep|wait|nowait|gfp|irq|bh",
    "a lifetime": r"k?refs?|refcn?t|refcount|put|hold|free|release|owner|tracker|module",
    "a permission": r"creds?|caps?|capable|perms?|access|[ug]id|idmap|userns|namespace|ns|priv\w*"
    r"|kern|mode|mask|flags?",
    "a length or a limit": r"\w*len|length|\w*size|sizeof|sz|count|cnt|n|nr|num|bytes|max|min"
    r"|limit|end|off|offset|remaining|room|budget|depth",
}


def last_name(argument: Tokens) -> str:
    """`len` of `req->len`, which is what a parameter for it is likely to be called."""
    return argument[-1].strip("_") if argument else ""


def is_diagnostic(argument: Tokens, kind: Type | None) -> bool:
    """Whether it can only reach a message or a trace."""
    plain = "(" not in argument and "?" not in argument
    return plain and (kind == EXTACK or bool(argument and _DIAGNOSTIC.fullmatch(argument[-1])))


def takes_diagnostic(name: str, kind: Type | None) -> bool:
    fits = kind is None or not kind.is_record
    return kind == EXTACK or (fits and bool(_DIAGNOSTIC_PARAMETER.fullmatch(name.strip("_"))))


def weight(argument: Tokens, kind: Type | None) -> str | None:
    """What it may carry that a fix can depend on."""
    words = re.split(r"[\W_]+", " ".join((*argument, kind.base if kind else "")).lower())
    carried = (
        what for what, names in _WEIGHTY.items() if any(re.fullmatch(names, w) for w in words)
    )
    return next(carried, None)
