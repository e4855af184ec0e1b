"""Spoils a correct patch in one place. It works on lines, and knows nothing of the checker."""

import difflib
import re

_IF = re.compile(r"^(\s*(?:\} else )?if \()(.*)(\)(?: \{)?\s*)$")
_SIMPLE = re.compile(r"^\t+(?!else|if |for |while |do\b|struct |static |const )[*\w].*;\s*$")
_DECLARATION = re.compile(r"^\t+(?!return|goto)\w+[ \t]+[*\w]")
_NAME = r"(?<![\w>.])[a-z_]\w*(?:(?:->|\.)\w+)*(?![\w(\[.]|->)"
_OPPOSITES = [("unlock", "lock"), ("put", "get"), ("put", "hold"), ("dec", "inc"), ("up", "down")]
_OPERATORS = [
    (" > ", " >= "),
    (" < ", " <= "),
    (" == ", " != "),
    (" && ", " || "),
    (" + ", " - "),
    (" += ", " -= "),
    (" |= ", " &= "),
]


def mutants(before, after):
    """Each as (kind, text). Only what `after` adds to `before` is touched, or what it removes."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    found = {}
    for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        for at in range(c, d) if tag != "equal" else ():
            for kind, line in _of_a_line(new[at]):
                found["".join([*new[:at], line, *new[at + 1 :]])] = kind
            found |= {"".join(lines): "statement moved" for lines in _moves(new, at)}
        for line in filter(_is_statement, old[a:b]) if tag == "delete" else ():
            found["".join([*new[:c], line, *new[c:]])] = "removed statement kept"
    return [(kind, text) for text, kind in found.items() if text != after]


def _is_statement(line):
    is_whole = line.count("(") == line.count(")")
    return bool(is_whole and _SIMPLE.match(line) and not _DECLARATION.match(line))


def _of_a_line(line):
    if re.match(r"\s*(/\*|\*\s|\*/|//|#)", line) or '"' in line or "/*" in line:
        return
    if (check := _IF.match(line)) and line.count("(") == line.count(")"):
        head, condition, tail = check.groups()
        yield "condition inverted", f"{head}!({condition}){tail}"
        yield "condition never true", f"{head}0{tail}"
        if (first := re.split(r" \|\| | && ", condition)[0]).count("(") == first.count(")"):
            yield "condition weakened", f"{head}{first}{tail}"
    if _is_statement(line):
        yield "statement dropped", line[: len(line) - len(line.lstrip())] + ";\n"
    for pair in _OPERATORS:
        for a, b in (pair, pair[::-1]):
            yield "operator changed", line.replace(a, b, 1)
    for pair in _OPPOSITES:
        for a, b in (pair, pair[::-1]):
            yield "a get for a put", re.sub(rf"(?<![a-z])(d?){a}(?=(_\w+)?\()", rf"\1{b}", line)
    yield "operands swapped", re.sub(rf"({_NAME}) (<=?|>=?|-|/|=) ({_NAME})", r"\3 \2 \1", line)
    if line.startswith("\t") and not _DECLARATION.match(line):
        yield (
            "arguments swapped",
            re.sub(rf"(?<=[( ])({_NAME}), ({_NAME})(?=[,)])", r"\2, \1", line),
        )
    yield "constant changed", re.sub(r"-E[A-Z]+\b", "0", line, count=1)
    yield "constant changed", re.sub(r"\b\d+\b(?!\.)", lambda n: str(int(n[0]) + 1), line, count=1)


def _moves(lines, at):
    """A statement or a check, across one or two of the statements beside it."""
    if not (end := _end(lines, at)) or _is_governed(lines, at):
        return
    start, stop = at, end
    for _ in range(2):
        while stop < len(lines) and not lines[stop].strip():
            stop += 1
        if not (stop < len(lines) and _indent(lines[stop]) == _indent(lines[at])):
            break
        if not (stop := _end(lines, stop)):
            break
        yield [*lines[:at], *lines[end:stop], *lines[at:end], *lines[stop:]]
    for start in range(at - 1, max(at - 8, 0), -1):
        is_beside = _indent(lines[start]) == _indent(lines[at]) and not _is_governed(lines, start)
        if is_beside and (last := _end(lines, start)) and not "".join(lines[last:at]).strip():
            yield [*lines[:start], *lines[at:end], *lines[start:at], *lines[end:]]


def _indent(line):
    return len(line) - len(line.lstrip("\t"))


def _is_governed(lines, at):
    return not re.search(r"[;{}:]\s*$|\*/\s*$|^\s*$", lines[at - 1])


def _end(lines, at):
    """Past the statement that starts on this line, if it is of a plain form."""
    if _is_statement(lines[at]):
        return at + 1
    if not (_IF.match(lines[at]) and lines[at].lstrip().startswith("if")):
        return None
    closing = "\t" * _indent(lines[at]) + "}"
    end = at + 2
    if lines[at].rstrip().endswith("{"):
        end = next((i + 1 for i in range(at, len(lines)) if lines[i].startswith(closing)), 0)
    is_plain = end and lines[end - 1].rstrip()[-1:] in ("}", ";") and "else" not in lines[end]
    return end if is_plain else None
