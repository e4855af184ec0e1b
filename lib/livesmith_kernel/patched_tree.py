"""A target's source with a patch applied in memory, as far as that applies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from livesmith_contracts.analysis import HunkState
from livesmith_kernel.apply import apply
from livesmith_kernel.patch import FilePatch, Hunk, hunk_diff, unified_diff
from livesmith_kernel.target import Target


@dataclass(frozen=True)
class RejectedHunk:
    """A hunk that does not apply as it stands."""

    path: str
    hunk: Hunk
    state: HunkState


@dataclass(frozen=True)
class PatchedTree:
    target: Target
    # The files that the patch names, with every hunk that applies. None is no such file.
    texts: Mapping[str, str | None]
    rejected: tuple[RejectedHunk, ...] = ()

    @classmethod
    def of(cls, patches: Sequence[FilePatch], target: Target) -> Self:
        applied = apply(patches, target.read)
        hunks = (hunk for patch in patches for hunk in patch.hunks)
        rejected = tuple(
            RejectedHunk(match.file, hunk, match.state)
            for hunk, match in zip(hunks, applied.matches, strict=True)
            if match.state is not HunkState.APPLIES
        )
        return cls(target, applied.after, rejected)

    def read(self, path: str) -> str | None:
        return self.texts[path] if path in self.texts else self.target.read(path)

    @property
    def changed(self) -> list[str]:
        return [path for path, text in self.texts.items() if text != self.target.read(path)]

    def edited(self, texts: Mapping[str, str | None], placed: Iterable[RejectedHunk] = ()) -> Self:
        """With these files replaced, and without the rejected hunks that they now hold."""
        gone = list(placed)
        left = tuple(hunk for hunk in self.rejected if not any(hunk is other for other in gone))
        return replace(self, texts={**self.texts, **texts}, rejected=left)

    def diff(self) -> str:
        applied = (unified_diff(p, self.target.read(p), self.texts[p]) for p in self.changed)
        return "".join((*applied, *(hunk_diff(r.path, r.hunk) for r in self.rejected)))
