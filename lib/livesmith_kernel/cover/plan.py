"""Turns options on, round by round, until a tree's config compiles all that the patches touch."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.base import Model
from livesmith_kernel.c import includes
from livesmith_kernel.cover import guards, kconfig, users
from livesmith_kernel.cover.kconfig import Expression, Operation, all_of
from livesmith_kernel.cover.makefiles import Makefiles
from livesmith_kernel.cover.solve import Choices, Solver, merged
from livesmith_kernel.patch import FilePatch, to_text
from livesmith_runtime import process

_MAX_ROUNDS = 8
_MAX_USERS = 12
_CODE = (".c", ".S", ".h")

# Lays these choices over the starting config, and answers with what Kconfig makes of them.
Configure = Callable[[Choices], Awaitable[dict[str, str]]]


class Gap(Model):
    file: str
    why: str

    def __str__(self) -> str:
        return f"Not covered: {self.file}: {self.why}."


class Coverage(Model):
    """cover.json"""

    options: dict[str, str]
    files: tuple[str, ...]  # those that are compiled
    gaps: tuple[Gap, ...]

    def checked(self, compiled: Collection[str]) -> "Coverage":
        """Against what the finished kernel's debug information says was compiled."""
        why = "its options are on, yet it is in no object of the kernel"
        lost = [Gap(file=file, why=why) for file in self.files if file not in compiled]
        files = tuple(file for file in self.files if file in compiled)
        return Coverage(options=self.options, files=files, gaps=(*self.gaps, *lost))


@dataclass(frozen=True)
class _Need:
    file: str
    unit: str | None = None  # to be compiled
    guard: tuple[str, Expression] | None = None  # to hold


async def cover(
    tree: Path,
    patches: Sequence[Sequence[FilePatch]],
    configure: Configure,
    refused: Collection[str],
) -> Coverage:
    """Leaves the tree configured with the options that it reports."""
    planner = _Planner(tree, await configure({}), refused)
    needs = await planner.needs(patches)
    chosen: Choices = {}
    for _ in range(_MAX_ROUNDS):
        plans = [await planner.plan(need) or {} for need in needs]
        if (more := merged([chosen, *plans])) == chosen:
            break
        chosen = more
        planner.values = await configure(chosen)
    lost = set()
    for need in needs:
        if why := await planner.unmet(need):
            planner.gaps.append(Gap(file=need.file, why=why))
            lost.update([need.file] if need.unit else [])
    return Coverage(
        options={f"CONFIG_{n}": planner.values[n] for n in sorted(chosen) if n in planner.values},
        files=tuple(sorted({need.file for need in needs} - lost)),
        gaps=tuple(dict.fromkeys(planner.gaps)),
    )


class _Planner:
    def __init__(self, tree: Path, values: dict[str, str], refused: Collection[str]) -> None:
        self.values = values
        self.gaps: list[Gap] = []
        self._tree, self._refused = tree, refused
        self._symbols = kconfig.read(tree)
        self._makefiles = Makefiles(tree)

    @property
    def _solver(self) -> Solver:
        return Solver(self._symbols, self.values, self._refused)

    async def _options(self, unit: str) -> list[str] | None:
        return await self._makefiles.options_for(unit, self.values)

    async def needs(self, patches: Sequence[Sequence[FilePatch]]) -> list[_Need]:
        present = [[file for file in patch if self._is_source(file)] for patch in patches]
        paths = sorted({file.path for patch in present for file in patch})
        units = {p for p in paths if p[-1] != "h" and await self._options(p) is not None}
        graph = includes.IncludeGraph(await process.in_thread(includes.scan, self._tree, units))
        needs = []
        for patch in present:
            own = sorted(units.intersection(file.path for file in patch))
            for file in patch:
                including = graph.dependents([file.path])
                unit = file.path if file.path in units else None
                unit = unit or next((u for u in own if u in including), None)
                if not (unit := unit or await self._user(file)):
                    why = "no makefile builds it for x86-64, and no unit that one builds uses it"
                    self.gaps.append(Gap(file=file.path, why=why))
                    continue
                text = to_text((self._tree / file.path).read_bytes())
                needs.append(_Need(file.path, unit))
                needs += [_Need(file.path, guard=g) for g in guards.around(file, text).items()]
        return list(dict.fromkeys(needs))

    def _is_source(self, file: FilePatch) -> bool:
        """New files come with the patch, and other files than code need no option."""
        if file.old_path is None or not file.path.endswith(_CODE):
            return False
        if not (exists := (self._tree / file.path).is_file()):
            self.gaps.append(Gap(file=file.path, why="the tree has no such file"))
        return exists

    async def _user(self, file: FilePatch) -> str | None:
        costs = {}
        for unit in (await users.candidates(self._tree, file))[:_MAX_USERS]:
            if (plan := await self.plan(_Need(file.path, unit))) is not None:
                costs[unit] = len(plan)
                if not plan or Path(unit).stem == Path(file.path).stem:
                    return unit
        return min(costs, key=costs.__getitem__, default=None)

    async def plan(self, need: _Need) -> Choices | None:
        if need.guard:
            return self._solver.plan(need.guard[1])
        options = await self._options(str(need.unit))
        if options is None:
            return None
        wanted = (Operation("=", (name, "y")) if name in self.values else name for name in options)
        return self._solver.plan(all_of(*wanted))

    async def unmet(self, need: _Need) -> str | None:
        if need.guard:
            text, expression = need.guard
            if self._solver.holds(expression):
                return None
            return f"the change under `#if {text}` is left out: Kconfig does not allow that here"
        options = await self._options(str(need.unit))
        if options is None:
            return "the options that other files need keep it from being built"
        names = ", ".join(f"CONFIG_{name}" for name in options)
        return f"it needs {names}, which Kconfig does not allow here" if options else None
