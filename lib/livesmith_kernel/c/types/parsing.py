"""Has a unit parsed in a child process, and remembers the answers for as long as its texts last."""

import hashlib
import json
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.flags import flags
from livesmith_kernel.c.types.model import Member, Node, Record, Type
from livesmith_kernel.patch import to_bytes, to_text
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.prepare.host import LIBCLANG
from livesmith_kernel.target import Target, Unit
from livesmith_runtime import confinement

MAX_SECONDS = 300
Lines = tuple[int, int]


@dataclass
class Parsed:
    """All that has been asked about one version of a unit."""

    files: frozenset[str] = frozenset()
    errors: list[tuple[str, int]] = field(default_factory=list)
    trees: dict[tuple[str, Lines], list[Node]] = field(default_factory=dict)
    records: dict[str, Record | None] = field(default_factory=dict)
    # By file. All the records of these files are known too.
    enumerators: dict[str, dict[str, int]] = field(default_factory=dict)


@lru_cache(maxsize=96)
def _remembered(target: Target, unit: Unit, digest: bytes) -> Parsed:
    return Parsed()


def parsed(
    tree: PatchedTree,
    unit: Unit,
    lines: Mapping[str, Collection[Lines]] = {},
    records: Collection[str] = (),
    types_of: Collection[str] = (),
) -> Parsed:
    """With the trees on these lines, these records, and the types that these files define."""
    others = {other.path for other in tree.target.units} - tree.target.included_by([unit.path])
    texts = {path: tree.read(path) or "" for path in sorted(tree.changed) if path not in others}
    known = _remembered(tree.target, unit, hashlib.sha256(json.dumps(texts).encode()).digest())
    wanted = [(p, at) for p in lines for at in lines[p] if (p, at) not in known.trees]
    records = [name for name in records if name not in known.records]
    types_of = [path for path in types_of if path not in known.enumerators]
    if known.files and not (wanted or records or types_of):
        return known
    request = {
        "lines": {path: [at for other, at in wanted if other == path] for path in lines},
        "records": records,
        "types_of": types_of,
    }
    answer = ask(tree.target, unit, texts, request)
    reader = _Reader(tree, answer["types"])
    known.errors = [(path, line) for path, line in answer["errors"]]
    for path, (first, last) in wanted:
        found = (tree for at, line, tree in answer["trees"] if at == path and first <= line <= last)
        known.trees[path, (first, last)] = [reader.node(*tree) for tree in found]
    defined = {name: reader.record(*record) for name, record in answer["records"].items()}
    known.records |= {**dict.fromkeys(records), **defined}
    for path in types_of:
        known.enumerators[path] = {n: value for at, n, value in answer["enumerators"] if at == path}
    known.files = frozenset(answer["files"])
    return known


def ask(target: Target, unit: Unit, texts: dict[str, str], request: dict[str, Any]) -> Any:
    if not Path(LIBCLANG).exists():
        raise Refused("libclang is not installed. `livesmith doctor --fix` installs it.")
    request = {"flags": flags(target, unit), "messages": []} | request
    request |= {
        "library": LIBCLANG,
        "unit": unit.path,
        "texts": {path: to_bytes(text).decode("latin-1") for path, text in texts.items()},
    }
    python, child = confinement.python_with("clang"), Path(__file__).with_name("child.py")
    view = confinement.View(read=(target.tree, child, *python.read), hidden=target.keys)
    argv, env = confinement.command(
        [*python.argv, child], view, target.tree, {"PYTHONPATH": python.path}
    )
    try:
        done = subprocess.run(
            argv,
            input=json.dumps(request).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=target.tree,
            env=env,
            timeout=MAX_SECONDS,
            check=True,
        )
        answer = json.loads(done.stdout)
    except (subprocess.SubprocessError, RecursionError):
        raise Refused(f"libclang could not read {unit.path} within its limits.") from None
    if any(path.startswith("../") for path in answer["files"]):
        raise Refused(f"{unit.path} includes a file from outside the kernel's tree.")
    return answer


class _Reader:
    """Turns the child's lists into objects, and its offsets in bytes into offsets in a text."""

    def __init__(self, tree: PatchedTree, types: dict[str, list[Any]]) -> None:
        self._tree = tree
        self._types = {key: Type(*values) for key, values in types.items()}
        self._bytes: dict[str, bytes | None] = {}

    def _offset(self, path: str, offset: int) -> int:
        if path not in self._bytes:
            text = self._tree.read(path) or ""
            self._bytes[path] = None if text.isascii() else to_bytes(text)
        data = self._bytes[path]
        return offset if data is None else len(to_text(data[:offset]))

    def node(self, kind: str, name: str, type_: str, path: str, *rest: Any) -> Node:
        start, end, owner, at, children = rest
        span = self._offset(path, start), self._offset(path, end)
        spelled_at = (at[0], self._offset(*at)) if at else None
        below = tuple([self.node(*child) for child in children])
        return Node(kind, name, self._types.get(type_), path, span, owner, spelled_at, below)

    def record(self, name: str, path: str, size: int, align: int, members: Any) -> Record | None:
        found = tuple(Member(own, self._types[type_], *rest) for own, type_, *rest in members)
        return Record(name, path, size, align, found) if size >= 0 else None
