"""Reads gcc's SSA dump: each function as compiled for this config, before any is inlined.

Macros, enums and #if are resolved in it, each name is assigned once, and helpers such as sock_hold
are still calls. Asking for the dump changes nothing in the object.
"""

import posixpath
import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from livesmith_kernel.c.line_numbers import LineMap

STRING = r'"(?:\\.|[^"\\])*"'
_FUNCTION = re.compile(r"^;; Function (\S+) \(.*\n", re.MULTILINE)
_LOCATION = re.compile(r"\[(?:([^\s\[\]]+):)?(\d+):\d+(?: discrim \d+)?\] ")
# The one place where the dump has raw newlines and quotes.
_ASM = re.compile(r'(__asm__[ \w]*\()"(.*?)"((?: :[^\n]*)?\);)$', re.DOTALL | re.MULTILINE)
# Numbers that gcc and __COUNTER__ hand out through the whole unit, so that any edit moves them.
# Each pattern starts with plain text, which is searched for many times faster than a choice.
_SERIALS = {
    re.compile(r"\.(?<=\w\.)\d+(?=_\d+\b|;)"): "",
    re.compile(r"D(?<!\wD)\.\d+"): "D.",
    re.compile(r"<T[0-9a-f]+>"): "<T>",
    re.compile(r"__compiletime_assert_\d+"): "__compiletime_assert_",
    re.compile(r"\*\.LC\d+"): "*.LC",
    re.compile(r"(__UNIQUE_ID_\w*?[A-Za-z_])\d+"): r"\1",
}
_DECLARATION = re.compile(r"(.*?) ?([\w.$]+)((?:\[[^\]]*\])*)(?: \[value-expr.*)?")
_CALL = re.compile(r"(\.?[\w$]+(?:\(D\))?) \((.*)\)(?: \[[ \w-]+\])*")
_BLOCK = re.compile(r"<bb (\d+)>")
_PIECE = re.compile(rf"{STRING}|[(\[<{{]|(?<!-)>|[)\]}}]|, ")


@dataclass(frozen=True)
class Statement:
    file: str
    line: int
    text: str
    target: str = ""  # what is assigned to
    value: str = ""  # what is assigned, returned or tested, unless it is a call's result
    callee: str = ""
    arguments: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_asm(self) -> bool:
        return self.text.startswith("__asm__")


@dataclass
class Block:
    statements: list[Statement] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)

    @property
    def returns(self) -> bool:
        return bool(self.statements) and self.statements[-1].text.startswith("return")


@dataclass
class Code:
    signature: str = ""
    parameters: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)  # of parameters, variables and temporaries
    statics: set[str] = field(default_factory=set)
    blocks: dict[int, Block] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)


class Function:
    """Parsed when it is first looked into, since most of a unit is of no interest.

    Its statements and its span are at lines of the source, whatever numbers the dump has for them.
    """

    def __init__(self, name: str, dump: str, lines: LineMap | None = None) -> None:
        self.name = name
        self.dump = dump
        self.lines = lines or LineMap()

    @cached_property
    def code(self) -> Code:
        return _parse(self.name, self.dump, self.lines)

    @cached_property
    def statements(self) -> list[Statement]:
        return [statement for block in self.code.blocks.values() for statement in block.statements]

    @cached_property
    def callees(self) -> set[str]:
        return {statement.callee for statement in self.statements if statement.callee}

    @cached_property
    def span(self) -> tuple[str, int, int]:
        """Its file, and the first and last line that any code comes from."""
        places = [place for place in dict.fromkeys(_LOCATION.findall(self.dump)) if place[0]]
        file = _path(places[0][0]) if places else ""
        lines = [_line(self.lines, file, n) for name, n in places if _path(name) == file] or [0]
        return file, min(lines), max(lines)

    @cached_property
    def shape(self) -> str:
        """Equal for two functions that say the same, wherever in their files they stand."""
        return _LOCATION.sub("", _plain(self.dump))

    def mentions(self, name: str) -> bool:
        return name in self.dump and bool(re.search(rf"(?<![\w.>]){re.escape(name)}\b", self.shape))


def functions(dump: str, lines: LineMap | None = None) -> dict[str, Function]:
    pieces = _FUNCTION.split(dump)
    texts = zip(pieces[1::2], pieces[2::2], strict=True)
    return {name: Function(name, text, lines) for name, text in texts}


def split_arguments(text: str) -> list[str]:
    found, start, depth = [], 0, 0
    for piece in _PIECE.finditer(text):
        if piece[0] == ", " and depth == 0:
            found.append(text[start : piece.start()])
            start = piece.end()
        elif len(piece[0]) == 1:
            depth += 1 if piece[0] in "([<{" else -1
    return [*found, text[start:]] if text else []


@lru_cache(maxsize=1024)
def _path(name: str) -> str:
    return posixpath.normpath(name) if name else ""


def _line(lines: LineMap, file: str, number: str) -> int:
    line = lines.line(file, int(number)) if number != "0" else 0
    if line is None:
        raise ValueError(f"gcc's dump has code at {file}:{number}, and no line has that number")
    return line


def _one_line_asm(match: re.Match[str]) -> str:
    template = re.sub(r"\b\d+(?=[:bf]\b|:)", "0", " ".join(match[2].replace('"', "'").split()))
    return f'{match[1]}"{template.replace(chr(92), "/")}"{match[3]}'


def _plain(dump: str) -> str:
    text = "\n".join(
        line
        for line in _ASM.sub(_one_line_asm, dump).split("\n")
        if line.strip() and "# DEBUG " not in line and "// predicted " not in line
    )
    for serial, rest in _SERIALS.items():
        text = serial.sub(rest, text)
    return text


def _parse(name: str, dump: str, lines: LineMap) -> Code:
    code, block, opened = Code(), None, False
    number = 0
    for raw in _plain(dump).split("\n"):
        text = _LOCATION.sub("", raw).strip()
        if not opened:
            opened = text == "{"
            code.signature = code.signature if opened else text
        elif raw == "}":
            break
        elif (start := _BLOCK.match(text)) and text.endswith(":"):
            number = int(start[1])
            block = code.blocks[number] = Block()
        elif block is None:
            _declare(code, text.removesuffix(";"))
        elif text.endswith(":"):
            code.labels[text[:-1]] = number
        elif text.startswith("goto "):
            block.successors += map(int, _BLOCK.findall(text))
        elif text != "else" and "{CLOBBER" not in text and ".DEFERRED_INIT" not in text:
            place = _LOCATION.search(raw)
            file = _path(place[1] or "") if place else ""
            line = _line(lines, file, place[2]) if place else 0
            block.statements.append(_statement(text.removesuffix(";"), file, line))
    inside = code.signature.partition(f"{name} (")[2].removesuffix(")")
    code.parameters = [_declare(code, parameter) for parameter in split_arguments(inside)]
    _link(code.blocks, code.labels)
    return code


def _declare(code: Code, text: str) -> str:
    match = _DECLARATION.fullmatch(text.partition(" = ")[0])
    if match is None:
        return ""
    code.types.setdefault(match[2], match[1] + match[3])
    if text.startswith(("static ", "extern ")):
        code.statics.add(match[2])
    return match[2]


def _statement(text: str, file: str, line: int) -> Statement:
    target = ""
    if text.startswith("__asm__"):
        return Statement(file, line, text)
    if keyword := re.match(r"(return|if|switch)\b ?", text):
        return Statement(file, line, text, value=text[keyword.end() :].partition(" <default")[0])
    value = text.removeprefix("# ")
    if assignment := re.match(r'([^"]*?) =(?:\{v\})? ', value):
        target, value = assignment[1], value[assignment.end() :]
    if call := _CALL.fullmatch(value):
        return Statement(file, line, text, target, "", call[1], tuple(split_arguments(call[2])))
    return Statement(file, line, text, target, value)


def _link(blocks: dict[int, Block], labels: dict[str, int]) -> None:
    """Add the edges that the dump leaves implicit: cases, `asm goto`, and falling through."""
    order = list(blocks)
    for number, following in zip(order, [*order[1:], None], strict=True):
        block = blocks[number]
        last = block.statements[-1] if block.statements else Statement("", 0, "")
        switches = last.text.startswith("switch ")
        ends = block.returns or switches or last.callee in ("__builtin_unreachable", "panic")
        if not block.successors and not ends and following is not None:
            block.successors.append(following)
        if switches or (last.is_asm and " goto(" in last.text):
            named = re.findall(
                r"<L\d+>|\w+", last.text.rpartition('" :' if last.is_asm else ")")[2]
            )
            block.successors += [labels[label] for label in named if label in labels]
