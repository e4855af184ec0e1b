"""What a patient person gets from ripgrep alone, as a baseline for search."""

import math
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Self

from livesmith_advisor.knowledge.source import source_files
from livesmith_advisor.knowledge.terms import words
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.target import Target

_FILES_READ = 5


class Ripgrep:
    def __init__(self, program: str, target: Target) -> None:
        self._program, self._target, self._files = program, target, source_files(target)
        self._having = lru_cache(maxsize=4096)(self._files_with)

    @classmethod
    def of(cls, target: Target | None) -> Self | None:
        program = shutil.which("rg")
        return cls(program, target) if program and target else None

    def _run(
        self, arguments: Sequence[str], patterns: Collection[str], files: Sequence[str]
    ) -> list[str]:
        command = [self._program, "--no-config", "-j1", "-F", "-f-", *arguments, "--", *files]
        given = "\n".join(patterns).encode()
        done = subprocess.run(
            command, input=given, cwd=self._target.tree, capture_output=True, check=False
        )
        return done.stdout.decode(errors="replace").split()

    def _files_with(self, word: str) -> frozenset[str]:
        return frozenset(self._run(["-il"], [word], self._files))

    def search(self, question: str, limit: int) -> list[tuple[str, str]]:
        """Greps for each word, and reads the functions of the files that have the rarest ones.

        A word counts twice where it is in the path, or is the function's name.
        """
        said = {word for word in re.findall(r"\w{3,}", question.lower(), re.ASCII) if words(word)}
        rarity = {
            w: math.log(1 + len(self._files) / len(f)) for w in said if (f := self._having(w))
        }
        files: Counter[str] = Counter()
        for word in sorted(rarity):
            files.update(
                {p: rarity[word] * (1 + (word in p.lower())) for p in sorted(self._having(word))}
            )
        functions = []
        for path, _ in files.most_common(_FILES_READ):
            lines = (source := self._target.read(path) or "").lower().split("\n")
            for item in outline(source):
                if item.kind is Kind.FUNCTION:
                    text = "\n".join(lines[item.first_line - 1 : item.last_line])
                    score = sum(
                        rare * ((word in text) + (word in path.lower()) + (word == item.name))
                        for word, rare in sorted(rarity.items())
                    )
                    functions.append((-score, path, item.name))
        return [(path, name) for _, path, name in sorted(functions)[:limit]]

    def absent(self, names: Collection[str]) -> set[str]:
        """Those that stand nowhere in the source or the configuration. The index has no say."""
        files = [*self._files, ".config"]
        return set(names) - set(self._run(["-owIN"], names, files) if names else ())
