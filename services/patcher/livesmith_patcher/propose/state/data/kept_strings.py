"""A string literal that the kernel keeps is copied out of the module, which then needs no pin."""

import re
from collections.abc import Collection, Sequence

from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.tokens import spans
from livesmith_kernel.c.users import static_locals
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_runtime.text import shortened

# The audit shows only the start of a long one.
_KEPT = re.compile(r'The string (".*?)…? is inside the module')
_MAX_QUOTE = 60


def copy_kept_strings(candidate: Candidate) -> None:
    for block in candidate.blocks:
        kept = _KEPT.match(block.summary)
        if not (kept and block.code is ReasonCode.POINTER_INTO_MODULE and block.file):
            continue
        evidence = " ".join(block.evidence)
        functions = re.findall(r", in (\w+)", evidence)
        callees = {name.lstrip("_") for name in functions + re.findall(r"to (\w+)", evidence)}
        for name in dict.fromkeys(functions):
            _copy(candidate, block.file, name, kept[1], callees)


def _copy(candidate: Candidate, path: str, name: str, start: str, callees: Collection[str]) -> None:
    function = candidate.function(path, name)
    if function is None:
        return
    constants = {token for declaration in static_locals(function) for token in declaration}
    text = candidate.text_of(path, function)
    places = spans(text)
    tokens = [text[begin:end] for begin, end in places]
    copies: dict[str, str] = {}
    for at, token in reversed(list(enumerate(tokens))):
        if token.startswith(start) and token not in constants and _is_pointer(tokens, at, callees):
            copy = _name_of(token, f"{path} {name}")
            copies[copy] = token
            text = text[: places[at][0]] + copy + text[places[at][1] :]
    if not copies:
        return
    # On the line of the opening brace, so that no other function's __LINE__ moves.
    body = places[tokens.index("{")][1]
    declarations = "".join(f" extern char *{copy};" for copy in copies)
    candidate.replace(path, function, text[:body] + declarations + text[body:])
    candidate.append(path, "#include <linux/slab.h>\n#include <linux/string.h>\n")
    for copy, literal in copies.items():
        candidate.declare(literal, copy)
        remark = f"/* Never freed: the kernel may keep it, once {name} has handed it out. */"
        candidate.append(path, f"{remark}\nchar *{copy};\n")
        making = f"if (!{copy})\n\t{copy} = kstrdup({literal}, GFP_KERNEL);\n"
        callbacks.on(
            candidate,
            path,
            "pre_patch",
            f"{making}if (!{copy})\n\treturn -ENOMEM;",
            name="copy_string",
        )
        quoted = shortened(literal, _MAX_QUOTE)
        candidate.note_edit(path, name, f"Hands out a copy of {quoted} that outlives the module.")
        candidate.review.append(
            f"The kernel keeps the string {quoted} that {name} hands out, so loading makes "
            f"a copy that is never freed. Each loading leaks about {len(literal) - 1} bytes. Code "
            "that compares its address, or gives it to kfree_const(), would go wrong."
        )


def _name_of(literal: str, place: str) -> str:
    """As in livesmith_string_active_pen_3fa1c2. The digest sets it apart within a bundle."""
    words = re.findall("[a-z0-9]+", literal.lower())[:3]
    return "_".join(["livesmith_string", *words, digest(f"{place} {literal}".encode())[:6]])


def _is_pointer(tokens: Sequence[str], at: int, callees: Collection[str]) -> bool:
    """Whether a variable can stand there. It cannot fill an array, or be joined to a format."""
    before = tokens[at - 1]
    if tokens[at + 1] not in (";", ",", ")", ":", "}"):
        return False
    if before in ("(", ","):
        depth = 0
        for back in range(at - 1, 0, -1):
            depth += (tokens[back] in (")", "}")) - (tokens[back] in ("(", "{"))
            if depth < 0:
                return tokens[back] == "(" and tokens[back - 1].lstrip("_") in callees
    if (tokens[at - 2], before) == ("]", "="):
        opening = max(back for back in range(at) if tokens[back] == "[")
        return tokens[opening - 2] not in ("char", "u8")
    return before in ("=", "?", ":", "return")
