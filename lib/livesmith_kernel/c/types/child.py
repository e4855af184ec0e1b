"""Parses one unit with libclang, in a process of its own. JSON comes in and goes out.

The source is untrusted, so memory and time are limited, and of a diagnostic's text only the names
that are asked for leave here. It imports nothing of livesmith, to start quickly.
"""

import json
import os
import re
import resource
import sys
from collections.abc import Iterator
from ctypes import POINTER, byref, c_int, c_uint, c_void_p
from typing import Any

from clang import cindex
from clang.cindex import Cursor, CursorKind, SourceLocation, TypeKind

MAX_BYTES, MAX_CPU_SECONDS, MAX_ERRORS = 4 << 30, 120, 200
_UNARY = ("", "++", "--", "++", "--", "&", "*", "+", "-", "~", "!")
_RECORDS = (CursorKind.STRUCT_DECL, CursorKind.UNION_DECL)
_MEMBERS = ("MEMBER_REF_EXPR", "MEMBER_REF")
_SIGNED = {"CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG", "INT128"}
_KINDS = {
    **dict.fromkeys(_SIGNED, "integer"),
    **dict.fromkeys(("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"), "integer"),
    **dict.fromkeys(("CONSTANTARRAY", "INCOMPLETEARRAY", "VARIABLEARRAY"), "array"),
    **dict.fromkeys(("FUNCTIONPROTO", "FUNCTIONNOPROTO"), "function"),
    **{name.upper(): name for name in ("bool", "enum", "pointer", "record")},
}


def _kind(thing: Any) -> str:
    try:
        return str(thing.kind.name)
    except ValueError:  # the bindings do not name every kind
        return "UNKNOWN"


class _Unit:
    def __init__(self, request: dict[str, Any]) -> None:
        cindex.Config.set_library_file(request["library"])
        self._lib = cindex.conf.lib
        for name in ("File", "Spelling", "Expansion"):
            function = self._lib[f"clang_get{name}Location"]
            function.argtypes = [SourceLocation, POINTER(c_void_p), *[POINTER(c_uint)] * 3]
            setattr(self._lib, name, function)
        self._lib.clang_getCursorUnaryOperatorKind.argtypes = [Cursor]
        self._lib.clang_Cursor_isAnonymousRecordDecl.argtypes = [Cursor]
        self._lib.clang_Cursor_isAnonymousRecordDecl.restype = c_int
        texts = [(path, text.encode("latin-1")) for path, text in request["texts"].items()]
        self._unit = cindex.Index.create().parse(request["unit"], request["flags"], texts)
        self._paths: dict[int | None, str] = {None: ""}
        self.types: dict[str, list[Any]] = {}

    def _place(self, how: Any, location: Any) -> tuple[str, int, int]:
        """The file, the line and the offset."""
        file, line, offset = c_void_p(), c_uint(), c_uint()
        how(location, byref(file), byref(line), None, byref(offset))
        if file.value not in self._paths:
            name = cindex.File(cindex.cast(file, cindex.c_object_p)).name
            self._paths[file.value] = os.path.relpath(name)
        return self._paths[file.value], line.value, offset.value

    def files(self) -> list[str]:
        names = {entry.include.name for entry in self._unit.get_includes()}
        return [os.path.relpath(name) for name in {self._unit.spelling, *names}]

    def errors(self) -> list[tuple[str, int]]:
        found = (d for d in self._unit.diagnostics if d.severity >= cindex.Diagnostic.Error)
        return [self._place(self._lib.Expansion, d.location)[:2] for d in found][:MAX_ERRORS]

    def diagnostics(self, messages: list[str]) -> Iterator[list[Any]]:
        """Each error's file and offset, and the first of these patterns in it, with its groups."""
        found = [d for d in self._unit.diagnostics if d.severity >= cindex.Diagnostic.Error]
        for error in found[:MAX_ERRORS]:
            path, _, offset = self._place(self._lib.File, error.location)
            for row, pattern in enumerate(messages):
                if match := re.search(pattern, error.spelling):
                    yield [path, offset, row, match.groups()]
                    break

    def top(self) -> Iterator[tuple[Any, str, int]]:
        for cursor in self._unit.cursor.get_children():
            location = self._lib.clang_getCursorLocation(cursor)
            yield cursor, *self._place(self._lib.Expansion, location)[:2]

    def name(self, record: Any) -> str:
        """One that has no name goes by its member's: `struct outer.inner`."""
        while self._lib.clang_Cursor_isAnonymousRecordDecl(record):
            record = record.semantic_parent
        spelled, outer = str(record.type.get_canonical().spelling), record.semantic_parent
        if "(" in spelled and outer is not None and outer.kind in _RECORDS:
            for field in outer.type.get_fields():
                if _target(field.type).get_declaration() == record:
                    return f"{self.name(outer)}.{field.spelling}"
        return spelled

    def type(self, type_: Any) -> str | None:
        if _kind(type_) == "INVALID":
            return None
        spelled = str(type_.spelling)
        # What typeof spells depends on where it stands.
        key = spelled + type_.get_canonical().spelling if "typeof" in spelled else spelled
        if key not in self.types:
            canonical, target = type_.get_canonical(), _target(type_)
            kind = _KINDS.get(_kind(canonical), "other")
            sized = kind not in ("other", "function")
            size, align = (type_.get_size(), type_.get_align()) if sized else (-1, -1)
            record = self.name(target.get_declaration()) if _kind(target) == "RECORD" else None
            self.types[key] = [spelled, canonical.spelling, kind]
            self.types[key] += [size if size >= 0 else None, align if align > 0 else None]
            self.types[key] += [_kind(canonical) in _SIGNED, record]
        return key

    def record(self, cursor: Any) -> list[Any]:
        path = self._place(self._lib.Expansion, cursor.location)[0]
        members = list(self._members(cursor, 0, False))
        return [path, cursor.type.get_size(), cursor.type.get_align(), members]

    def _members(self, record: Any, start: int, in_union: bool) -> Iterator[list[Any]]:
        in_union = in_union or record.kind == CursorKind.UNION_DECL
        for field in record.type.get_fields():
            offset, inner = start + field.get_field_offsetof(), field.type.get_declaration()
            if self._lib.clang_Cursor_isAnonymousRecordDecl(inner):
                yield from self._members(inner, offset, in_union)
                continue
            is_bits = bool(field.is_bitfield())
            bits = field.get_bitfield_width() if is_bits else max(field.type.get_size(), 0) * 8
            place = self._place(self._lib.Expansion, field.location)[:2]
            yield [field.spelling, self.type(field.type), offset, bits, is_bits, in_union, *place]

    def node(self, cursor: Any) -> list[Any]:
        kind, extent = _kind(cursor), cursor.extent
        path, _, start = self._place(self._lib.File, extent.start)
        end = self._place(self._lib.File, extent.end)[2]
        name, owner, spelled_at = "", None, None
        if kind == "UNARY_OPERATOR":
            operator = self._lib.clang_getCursorUnaryOperatorKind(cursor)
            name = _UNARY[operator] if operator < len(_UNARY) else ""
        elif kind != "UNEXPOSED_EXPR" and "LITERAL" not in kind:
            name = cursor.spelling or ""
        if kind in (*_MEMBERS, "DECL_REF_EXPR"):
            spelled_at = self._place(self._lib.Spelling, cursor.location)[::2]
        if kind in _MEMBERS and (field := cursor.referenced) is not None:
            owner = self.name(field.semantic_parent)
        children = [self.node(child) for child in cursor.get_children()]
        return [kind, name, self.type(cursor.type), path, start, end, owner, spelled_at, children]


def _target(type_: Any) -> Any:
    """What a pointer points to, or what an array holds."""
    type_ = type_.get_canonical()
    while _KINDS.get(_kind(type_)) == "array":
        type_ = type_.get_array_element_type().get_canonical()
    is_pointer = _kind(type_) == TypeKind.POINTER.name
    return type_.get_pointee().get_canonical() if is_pointer else type_


def _definitions(cursor: Any) -> Iterator[Any]:
    """A type, and those that are defined inside it."""
    if cursor.kind in (*_RECORDS, CursorKind.ENUM_DECL) and cursor.is_definition():
        yield cursor
        for child in cursor.get_children() if cursor.kind in _RECORDS else ():
            if _kind(child).endswith("_DECL"):
                yield from _definitions(child)


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """The trees on the lines asked for, the records named, and the types of the files named."""
    unit = _Unit(request)
    trees, records, enumerators = [], {}, []
    tags = {name.partition(".")[0].split()[-1] for name in request["records"]}
    for cursor, path, line in () if request["messages"] else unit.top():
        kind = _kind(cursor)
        if any(first <= line <= last for first, last in request["lines"].get(path, ())):
            trees.append([path, line, unit.node(cursor)])
        if kind not in ("STRUCT_DECL", "UNION_DECL", "ENUM_DECL", "TYPEDEF_DECL"):
            continue
        if path in request["types_of"] or (tags and cursor.spelling in tags):
            if kind == "TYPEDEF_DECL":
                inner = cursor.underlying_typedef_type.get_canonical().get_declaration()
                if inner.kind in _RECORDS and inner.is_definition():
                    records[cursor.spelling] = [unit.name(inner), *unit.record(inner)]
                continue
            for found in _definitions(cursor):
                if found.kind == CursorKind.ENUM_DECL:
                    constants = (c for c in found.get_children() if _kind(c).endswith("_DECL"))
                    enumerators += [[path, c.spelling, c.enum_value] for c in constants]
                else:
                    records.setdefault(unit.name(found), [unit.name(found), *unit.record(found)])
    return {
        "files": unit.files(),
        "errors": unit.errors(),
        "diagnostics": list(unit.diagnostics(request["messages"])),
        "trees": trees,
        "records": records,
        "enumerators": enumerators,
        "types": unit.types,
    }


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout.write(json.dumps(answer(json.load(sys.stdin))))
    sys.stdout.flush()
    os._exit(0)  # freeing the syntax tree takes time
