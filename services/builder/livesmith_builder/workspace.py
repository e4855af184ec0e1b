"""One build's folders: a tree that stays pristine, a tree to patch, and scratch space.

What runs on the patch can write only the patched tree and the job's folder. Whatever is kept for
later builds is made by other programs, which never see the patch.
"""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from livesmith_builder import cache
from livesmith_builder.tree import PrivateTree, private_tree
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel import kbuild
from livesmith_kernel.target import Target
from livesmith_kernel.toolchain import HOST, Toolchain
from livesmith_kernel.tools import Tools
from livesmith_runtime import cpu_share, files, process
from livesmith_runtime.confinement import Python, View
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings

_TREE_CODE = cache.source("tree.py")


def uncompilable(log: str) -> Fault:
    return Fault(
        ReasonCode.TARGET_BROKEN,
        "The target's unpatched source does not compile.",
        hint="Run `livesmith doctor`, and prepare the target again.",
        retryable=True,
        log=log,
    )


@dataclass
class Workspace:
    target: Target
    settings: Settings
    # Kept between builds: what is the same for every patch to this target.
    memo: Path
    # Read-only to the tools, but for the two folders in it.
    scratch: Path
    pristine: PrivateTree
    patched: PrivateTree
    _toolchain: Toolchain = HOST
    _log: list[str] = field(default_factory=list)
    _deadline: float = 0

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + self.settings.build_seconds
        for folder in (self.folder, self.pristine_scratch, self.facts):
            folder.mkdir(exist_ok=True)
        script = kbuild.launcher(self.target)
        self.launcher.write_text(script.replace("\n", f"\n{self.limits}\n", 1))
        self.launcher.chmod(0o755)

    @property
    def launcher(self) -> Path:
        return self.scratch / "kbuild"

    @property
    def folder(self) -> Path:
        """For what runs on the patch."""
        return self.scratch / "job"

    @property
    def pristine_scratch(self) -> Path:
        return self.scratch / "pristine"

    @property
    def facts(self) -> Path:
        """What runs without a patch have recorded. A build can read it."""
        return self.memo / "facts"

    @property
    def python(self) -> Python:
        return self._toolchain.python_with("livesmith_builder", "livesmith_kernel")

    @property
    def limits(self) -> str:
        """A line of shell. Where the builder itself has less, that stands.

        Builds give way to a VM on the same host: its CPUs spin while they wait for each other.
        """
        niceness = min(os.getpriority(os.PRIO_PROCESS, 0) + 10, 19)
        memory = f"ulimit -v {self.settings.build_megabytes * 1024}"
        return f"{{ {memory}; renice {niceness} $$; }} >/dev/null 2>&1"

    @property
    def seconds_left(self) -> float:
        return max(self._deadline + cpu_share.seconds_yielded() - time.monotonic(), 0.001)

    def note(self, text: str) -> None:
        self._log.append(text if text.endswith("\n") else f"{text}\n")

    @property
    def log(self) -> str:
        text = "".join(self._log)
        for name, folder in (("TREE", self.patched.folder), ("PRISTINE", self.pristine.folder)):
            text = text.replace(str(folder), f"${name}")
        return self.settings.scrub(text.replace(str(self.folder), "$JOB"))

    async def run_on_patch(
        self, argv: process.Argv, cwd: Path, env: Mapping[str, str] | None = None
    ) -> process.Completed:
        read = (self.scratch, self.pristine.folder, self.facts, *self.python.read)
        done = await self._run(argv, cwd, env, read, (self.folder, self.patched.folder))
        # Only plain files are left for us to read: see PrivateTree.drop_foreign_entries.
        special = ["find", self.folder, "!", "-type", "f", "!", "-type", "d", "-delete"]
        await process.run([*map(str, special)], timeout=600)
        await self.patched.drop_foreign_entries()
        return done

    async def run_on_original(
        self, argv: process.Argv, env: Mapping[str, str] | None = None
    ) -> process.Completed:
        tree = self.pristine.folder
        return await self._run(argv, tree, env, (self.launcher,), (self.pristine_scratch, tree))

    async def _run(
        self,
        argv: process.Argv,
        cwd: Path,
        env: Mapping[str, str] | None,
        read: tuple[Path, ...],
        write: tuple[Path, ...],
    ) -> process.Completed:
        read += (self.target.folder, Tools(self.settings.cache).kpatch_prefix)
        view = View(read, write, hidden=(*self.target.keys, *self.settings.key_files))
        return await self._toolchain.confined(view).run(
            argv, cwd=cwd, env=env, timeout=self.seconds_left, check=False
        )

    async def make_in_both(
        self, goals: Sequence[str], env: Mapping[str, str] | None = None
    ) -> list[process.Completed]:
        """Build these goals as far as they go, in the pristine tree and in the patched one."""
        jobs = f"-j{(self.settings.build_jobs + 1) // 2}"
        make: process.Argv = [self.launcher, "--keep-going", jobs, *goals]
        return await process.together(
            self.run_on_original(make, env), self.run_on_patch(make, self.patched.folder, env)
        )


@contextlib.asynccontextmanager
async def workspace(
    target: Target, settings: Settings, memo: Path, toolchain: Toolchain = HOST
) -> AsyncIterator[Workspace]:
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(files.scratch(memo / "jobs"))
        trees = await process.in_thread(cache.folder_for, memo / "trees", _TREE_CODE)
        pristine, patched = await process.together(
            *(
                stack.enter_async_context(private_tree(trees / pool, target.tree))
                for pool in ("pristine", "patched")
            )
        )
        yield Workspace(target, settings, memo, folder, pristine, patched, toolchain)
