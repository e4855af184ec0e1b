"""Judges a patch against the fix, by what each of them does to the target."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from livesmith_contracts.advice import COPY_PREFIX, Substitution
from livesmith_contracts.analysis import HunkState
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.changes import C_SUFFIXES, changes
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.effects import effects_of, own_variables, purity_in
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.patch import Hunk
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.check import files
from livesmith_patcher.check.comparison import compare
from livesmith_patcher.check.definition import Definition
from livesmith_patcher.check.differences import Differences
from livesmith_patcher.check.expected import ExpectedFile, entries_of, unfixed_twin
from livesmith_patcher.check.hazards import hazards
from livesmith_patcher.check.mappings import Mappings, is_mapping
from livesmith_patcher.check.spelling import Spelling
from livesmith_patcher.check.verdict import Verdict
from livesmith_patcher.check.workarounds.copies import judge_workaround
from livesmith_runtime.text import first_few

# For one definition. Past that, a reader is better served by the diff.
_MAX_SENTENCES = 4
_MAX_DEPTH = 120
_SAME = (
    "The patch makes each change of the fix, with the same operands, under the same conditions and "
    "in the same order, and changes nothing else."
)


def judge(fix: PatchedTree, patch: PatchedTree, declared: Correspondence | None = None) -> Verdict:
    """The fix need not apply to the target. The patch must."""
    declared = declared or Correspondence()
    if patch.rejected:
        return Verdict(faults=(f"A hunk of the patch does not apply to {patch.rejected[0].path}.",))
    if declared.copied is not None or declared.keeps_static_locals or declared.wrapped:
        try:
            return judge_workaround(fix, patch, declared)
        except Refused as refusal:
            return Verdict(faults=(str(refusal),))
    found = _Findings(fix, patch, declared, Mappings(declared.substitutions))
    for old, new in declared.moved_files.items():
        found.differences.append(f"The fix is for {old}, and the patch puts it in {new}.")
    rejected: dict[str, list[Hunk]] = {}
    for entry in fix.rejected:
        path = declared.moved_files.get(entry.path, entry.path)
        if entry.state is not HunkState.ALREADY_APPLIED:
            rejected.setdefault(path, []).append(entry.hunk)
        elif twin := unfixed_twin(entry.hunk, fix.read(path) or ""):
            found.differences.append(
                f"{path} has the result of a hunk already, but the hunk may be meant for the like "
                f"code in {twin}, which lacks it."
            )
    for path in dict.fromkeys((*fix.texts, *rejected, *patch.texts)):
        found.compare_file(path, rejected.get(path, []))
    return found.verdict()


@dataclass
class _Findings:
    fix: PatchedTree
    patch: PatchedTree
    declared: Correspondence
    mappings: Mappings
    faults: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    substitutions: list[Substitution] = field(default_factory=list)
    compared: list[Differences] = field(default_factory=list)

    def compare_file(self, path: str, hunks: Sequence[Hunk]) -> None:
        fixed, patched, target = self.fix.read(path), self.patch.read(path), self.fix.target
        if fixed == patched and not hunks:
            return
        if fixed is None and patched is None:
            self.differences.append(f"The fix changes {path}, which the target does not have.")
        elif not path.endswith(C_SUFFIXES):
            self.differences += files.other_lines(path, fixed or "", hunks, patched or "")
        else:
            fixed, patched, original = fixed or "", patched or "", target.read(path) or ""
            self.faults += files.misread(path, fixed, patched)
            fixed, hunks = self._with_the_targets_options(fixed, hunks, original)
            edited = {change.item.name for change in changes(original, patched)}
            scope = Scope(target, path, patched)
            file = ExpectedFile(path, entries_of(fixed), scope, edited)
            for hunk in hunks:
                file.add(hunk)
            definitions = list(files.definitions(file, entries_of(original), entries_of(patched)))
            self.differences += file.doubts
            self._compare(self.mappings.undo(definitions), scope)

    def _with_the_targets_options(
        self, fixed: str, hunks: Sequence[Hunk], original: str
    ) -> tuple[str, Sequence[Hunk]]:
        """An option may be named in any directive, so it is renamed in the text."""
        for rule in self.declared.substitutions:
            word = re.compile(rf"\b{re.escape(rule.upstream)}\b")
            if rule.kind != "conditional" or word.search(original):
                continue
            self.substitutions.append(rule)
            if history().options.get(rule.upstream) != rule.target and not rule.precedent:
                self.differences.append(
                    f"The patch tests {rule.target} for the fix's {rule.upstream}. Nothing proves "
                    "them the same."
                )
            renamed = partial(word.sub, rule.target.replace("\\", ""))
            fixed = renamed(fixed)
            hunks = [replace(hunk, new=tuple(map(renamed, hunk.new))) for hunk in hunks]
        return fixed, hunks

    def _compare(self, definitions: Sequence[Definition], scope: Scope) -> None:
        declared = [rule for rule in self.declared.substitutions if not is_mapping(rule)]
        spelling, is_pure = Spelling(scope, declared), purity_in(scope)
        shared = [rule for other in definitions for rule in other.renames if not rule.function]
        for definition in definitions:
            nodes = (*definition.expected, *definition.actual)
            if any(next(islice(node.ancestors, _MAX_DEPTH, None), None) for node in nodes):
                self.differences.append(f"{definition} is nested too deeply for the checker.")
                continue
            spelling.respell(definition, list(dict.fromkeys((*definition.renames, *shared))))
            effects = None
            if definition.kind is Kind.FUNCTION:
                variables = own_variables(definition.actual, definition.name)
                effects = partial(effects_of, variables=variables, is_pure=is_pure)
            comparison = compare(definition.expected, definition.actual, effects)
            available = partial(self._is_available, definition, scope)
            self.compared.append(
                Differences(definition, comparison, available, self.declared.superseded)
            )
        self.faults += spelling.faults
        self.differences += spelling.doubts
        self.substitutions += spelling.used

    def _is_available(self, definition: Definition, scope: Scope, name: str) -> bool:
        is_local = any(name in node.tokens for node in definition.actual)
        is_local |= bool(
            re.search(rf"(->|\.){re.escape(name)}\b", self.fix.target.read(definition.path) or "")
        )
        is_called = any(f"{name} (" in " ".join(node.tokens) for node in definition.expected)
        return is_local or ((is_called or name.isupper()) and scope.knows(name))

    def verdict(self) -> Verdict:
        # A generated header has only accessors, and no statement of the fix moves there.
        written = (found for found in self.compared if COPY_PREFIX not in found.definition.path)
        novelties = [node for found in written for node in found.novelties]
        generated = []
        self.differences += self.mappings.differences()
        for found in self.compared:
            definition = found.definition
            label = definition.path if COPY_PREFIX in definition.path else definition.name
            if not definition.expected and COPY_PREFIX in label:
                generated.append(label)
                continue
            self.faults += found.faults(novelties)
            self.differences += _few(definition, _of_one(found))
        if generated:
            self.differences.append(
                f"The patch adds code of its own, which the checker does not judge: "
                f"{first_few(list(dict.fromkeys(generated)), 8)}."
            )
        return Verdict(
            faults=tuple(dict.fromkeys(self.faults)),
            differences=tuple(dict.fromkeys(self.differences)),
            shown=() if self.faults or self.differences else (_SAME,),
            substitutions=tuple(dict.fromkeys(self.substitutions)),
        )


def _of_one(found: Differences) -> Iterator[str]:
    definition = found.definition
    yield from found.sentences()
    doubts = list(definition.doubts)
    if definition.is_merged and definition.kind is Kind.FUNCTION and definition.actual:
        doubts += hazards(definition)
    yield from (f"In {definition}: {doubt[0].lower()}{doubt[1:]}" for doubt in doubts)


def _few(definition: Definition, sentences: Iterable[str]) -> list[str]:
    found = list(dict.fromkeys(sentences))
    if len(found) > _MAX_SENTENCES + 1:
        more = len(found) - _MAX_SENTENCES
        found[_MAX_SENTENCES:] = [f"{definition} differs in {more} more ways: read all of it."]
    return found
