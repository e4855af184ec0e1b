"""Code that runs when the livepatch is loaded and removed.

Each step is a function at the end of its own file, where it can name that file's statics. kpatch
takes one callback for each object and phase, so `dispatch` writes one that calls the steps: in
order while patching, and in reverse while unpatching. The text is the only record of the steps.

The callbacks of a module also run when it is loaded later, before its init function, and when it
is removed, after its exit function. The kernel calls none for a livepatch that another replaces,
so the builder's replacing.c has the successor call post_unpatch, once that is in effect.
"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from livesmith_contracts.base import digest
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import parse
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target, UnitKind
from livesmith_patcher.propose.state.candidate import Candidate

Phase = Literal["pre_patch", "post_patch", "pre_unpatch", "post_unpatch"]
PHASES: tuple[Phase, ...] = ("pre_patch", "post_patch", "pre_unpatch", "post_unpatch")

# A C expression for a step. THIS_MODULE would be the patched module, or NULL in vmlinux.
LIVEPATCH = "container_of(obj->kobj.parent, struct klp_patch, kobj)->mod"

# Kinds of steps that have their place in the order, with all others between the first two. So
# unloading cuts off what leads into the module, waits until it is idle, and only then frees.
# A DRAIN in post_unpatch may return an error, and then nothing more is undone.
_HOLD, EMPTY, BARRIER, DRAIN = "hold", "empty", "rcu_barrier", "drain"
REGISTER, SWITCH = "register", "switch"
_RANKS = {_HOLD: -1, EMPTY: 1, BARRIER: 2, DRAIN: 3, REGISTER: 4, SWITCH: 5}
_REPLACING = """\
/* livesmith links these into each module, for the time when one livepatch replaces another. */
void livesmith_undo_if_replaced(struct klp_object *obj);
int livesmith_share_with_successor(const void *thing, unsigned long use, size_t size);
bool livesmith_is_last_sharer(const void *thing);
const void *livesmith_bytes_to_restore(const void *thing);
void livesmith_end_sharing(const void *thing);
"""
_SUCCESSORS = (
    "A module of livesmith's that replaces this one calls its unloading callbacks. The kernel "
    "refuses any other livepatch that would replace it, a vendor's included, until it is disabled."
)
_PARAMETER = "(struct klp_object *obj)"
_STEP = re.compile(
    rf"^(static )?(?:int|void) livesmith_({'|'.join(PHASES)})_(\w+){re.escape(_PARAMETER)}$", re.M
)
_CALLBACK = re.compile(r"^KPATCH_(\w+)_CALLBACK\(", re.M)
_ADDED_CALLBACK = re.compile(r"^\+KPATCH_\w+_CALLBACK\(", re.M)
_BEGIN = "\n/* The livepatch's callbacks for this object. */\n"
_TO_A_CALLBACK = r".*?^KPATCH_\w+_CALLBACK\(\w+\);\n"
# In a bundle, another fix's steps may follow it.
_DISPATCHER = re.compile(
    rf"{re.escape(_BEGIN)}{_TO_A_CALLBACK}(?:\nstatic \w+ livesmith_\w+_all\({_TO_A_CALLBACK})*",
    re.S | re.M,
)


def on(
    candidate: Candidate,
    path: str,
    phase: Phase,
    statements: str,
    *,
    undo: str = "",
    name: str = "step",
) -> None:
    """Adds a step, unless the file has this very one. What it names must be in the file by now.

    `name` says what it is for. Its start gives the step its rank.

    The statements see `struct klp_object *obj`. Those of pre_patch may return an error, which
    stops the load. Their `undo` runs in post_unpatch, and also when a later step fails.
    """
    assert not undo or phase == "pre_patch"
    object_of(candidate, path)
    label = f"{name}_{digest(f'{path} {phase} {statements.strip()}'.encode())[:6]}"
    text = candidate.read(path)
    if _signature(phase, label) in text:
        return
    if not _STEP.search(text):
        text += f"\n#include <linux/livepatch.h>\n\n{_REPLACING}"
    text += _function(phase, label, _indented(statements))
    if undo:
        text += _function("post_unpatch", label, _indented(undo))
    candidate.write(path, text)


def joining(thing: str, use: str, size: str = "0") -> str:
    """The start of a pre_patch step whose `undo` must heed a successor that has the step too."""
    call = f"livesmith_share_with_successor({thing}, {use}, {size})"
    return f"int err = {call};\n\nif (err)\n\treturn err;"


def hold(candidate: Candidate, path: str) -> None:
    """Keeps the livepatch in memory until every other step of this object has been undone."""
    if not any(step.kind == _HOLD for step in _steps(candidate)[object_of(candidate, path)]):
        why = "/* Kept for good if something in the livepatch is still in use after unloading. */"
        taking, giving = f"{why}\n__module_get({LIVEPATCH});", f"module_put({LIVEPATCH});"
        on(candidate, path, "pre_patch", taking, undo=giving, name=_HOLD)


def object_of(candidate: Candidate, path: str) -> str:
    """vmlinux, or the path of the module that a source file is linked into."""
    units = [unit for unit in candidate.target.reach([path]) if unit.kind is UnitKind.PATCHABLE]
    parents = {parent for unit in units for parent in unit.parents}
    if len(units) != 1 or len(parents) != 1 or not path.endswith(".c"):
        raise Refused(f"{path} needs a callback, and is not the source of exactly one object.")
    return parents.pop()


def dispatch(candidate: Candidate) -> None:
    for steps in _steps(candidate).values():
        for path in dict.fromkeys(step.path for step in steps):
            candidate.write(path, _DISPATCHER.sub("", candidate.read(path)))
        _refuse_other_callbacks(candidate, object_of(candidate, steps[0].path))
        # A file that another includes ends before the other's steps are declared.
        built = {unit.path for unit in candidate.target.reach(step.path for step in steps)}
        host = min((step.path for step in steps), key=lambda path: (path not in built, path))
        foreign = [step for step in steps if step.path != host]
        for step in foreign:
            private = f"static {step.signature}\n"
            shared = f"{step.signature};\n{step.signature}\n"
            candidate.write(step.path, candidate.read(step.path).replace(private, shared))
        declarations = "".join(f"{step.signature};\n" for step in foreign)
        # A stored candidate's steps that know nothing of successors would undo those too.
        heeds = all(_REPLACING in candidate.read(step.path) for step in steps)
        undoes = heeds and any(step.phase == "post_unpatch" for step in steps)
        opening = "\tlivesmith_undo_if_replaced(obj);\n" * undoes
        if undoes and _SUCCESSORS not in candidate.reasons:
            candidate.reasons.append(_SUCCESSORS)
        callbacks = "".join(_callback(phase, steps, opening) for phase in PHASES)
        include = '#include "kpatch-macros.h"\n'
        candidate.write(
            host, "".join((candidate.read(host), _BEGIN, include, declarations, callbacks))
        )


def joined(patch: str, target: Target, fixes: Sequence[str] = ()) -> str:
    """A bundle's merged fixes, with the steps of all under one callback for an object and phase."""
    if len(_ADDED_CALLBACK.findall(patch)) < 2:
        return patch
    candidate = Candidate(PatchedTree.of(parse(patch), target))
    if not _clashes(candidate):
        return patch
    dispatch(candidate)
    if paths := _clashes(candidate):
        raise Refused(f"{' and '.join(paths)} have callbacks, and kpatch takes one of each kind.")
    for fix in filter(_ADDED_CALLBACK.search, fixes):
        _confirm_steps_kept(Candidate(PatchedTree.of(parse(fix), target)), candidate)
    return candidate.tree.diff()


def _confirm_steps_kept(fix: Candidate, bundle: Candidate) -> None:
    """A step that two fixes share is there once, which may not be where each of them needs it."""
    together = _steps(bundle)
    for parent, steps in _steps(fix).items():
        if [step for step in together[parent] if step in steps] != steps:
            raise Refused(f"the fixes need the steps in {steps[0].path} in different orders.")
        for path in (step.path for step in steps):
            if (_REPLACING in fix.read(path)) != (_REPLACING in bundle.read(path)):
                raise Refused(f"one fix's callbacks in {path} cannot hand over to a successor.")


def _clashes(candidate: Candidate) -> list[str]:
    """The files of an object that has two dispatchers, or two callbacks of one kind."""
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in sorted(candidate.tree.changed):
        text = candidate.read(path)
        for kind in _CALLBACK.findall(text) + [_BEGIN] * text.count(_BEGIN):
            found[object_of(candidate, path), kind].append(path)
    return next((paths for paths in found.values() if len(paths) > 1), [])


def _refuse_other_callbacks(candidate: Candidate, parent: str) -> None:
    for path in candidate.tree.changed:
        if _CALLBACK.search(candidate.read(path)) and object_of(candidate, path) == parent:
            raise Refused(f"{path} has callbacks of its own, and kpatch takes one of each kind.")


@dataclass(frozen=True)
class _Step:
    path: str
    phase: str
    label: str

    @property
    def kind(self) -> str:
        return _kind(self.label)

    @property
    def signature(self) -> str:
        return _signature(self.phase, self.label)

    @property
    def call(self) -> str:
        return f"livesmith_{self.phase}_{self.label}(obj);"


def _kind(label: str) -> str:
    return next((kind for kind in _RANKS if label.startswith(f"{kind}_")), "")


def _steps(candidate: Candidate) -> dict[str, list[_Step]]:
    found: dict[str, list[_Step]] = defaultdict(list)
    for path in sorted(candidate.tree.changed):
        for _, phase, label in _STEP.findall(_DISPATCHER.sub("", candidate.read(path))):
            found[object_of(candidate, path)].append(_Step(path, phase, label))
    for steps in found.values():
        steps.sort(key=lambda step: _RANKS.get(step.kind, 0))
    return found


def _callback(phase: Phase, steps: list[_Step], opening: str) -> str:
    own = [step for step in steps if step.phase == phase]
    if not (own or (opening and phase == "pre_patch")):
        return ""
    if phase == "pre_patch":
        body = _unwinding(own, {s.label: s for s in steps if s.phase == "post_unpatch"}, opening)
    else:
        body = "".join(map(_calling, _backwards(own) if "unpatch" in phase else own))
    head = _signature(phase, "all")
    macro = f"KPATCH_{phase.upper()}_CALLBACK(livesmith_{phase}_all);"
    return f"\nstatic {head}\n{{\n{body}}}\n{macro}\n"


def _backwards(steps: list[_Step]) -> list[_Step]:
    """An RCU callback may queue work and work may queue one, so barriers stand on both sides."""
    found = steps[::-1]
    if drains := [at for at, step in enumerate(found) if step.kind == DRAIN]:
        found[drains[0] : drains[0]] = [step for step in found if step.kind == BARRIER]
    return found


def _calling(step: _Step) -> str:
    if _may_fail(step.phase, step.label):
        return f"\tif ({step.call[:-1]})\n\t\treturn;\n"
    return f"\t{step.call}\n"


def _may_fail(phase: str, label: str) -> bool:
    return phase == "pre_patch" or (phase, _kind(label)) == ("post_unpatch", DRAIN)


def _unwinding(steps: list[_Step], undoing: dict[str, _Step], opening: str) -> str:
    """The kernel calls no post_unpatch for an object whose pre_patch has failed."""
    if len(steps) < 2:
        return f"{opening}\treturn {steps[0].call if steps else '0;'}\n"
    forward, back, failure = f"\tint err;\n\n{opening}", "", "return err;"
    for index, step in enumerate(steps, 1):
        forward += f"\terr = {step.call}\n\tif (err)\n\t\t{failure}\n"
        if step.label in undoing and index < len(steps):
            failure = f"goto undo_{index};"
            back = f"undo_{index}:\n\t{undoing[step.label].call}\n{back}"
    return f"{forward}\treturn 0;\n" + (f"{back}\treturn err;\n" if back else "")


def _signature(phase: str, label: str) -> str:
    return f"{'int' if _may_fail(phase, label) else 'void'} livesmith_{phase}_{label}{_PARAMETER}"


def _function(phase: Phase, label: str, body: str) -> str:
    ending = "\treturn 0;\n" if _may_fail(phase, label) else ""
    return f"\nstatic {_signature(phase, label)}\n{{\n{body}{ending}}}\n"


def _indented(statements: str) -> str:
    lines = textwrap.dedent(statements).strip("\n")
    return textwrap.indent(lines, "\t", lambda line: line.strip()[:1] not in ("", "#")) + "\n"
