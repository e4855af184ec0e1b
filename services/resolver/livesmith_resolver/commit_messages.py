"""What a commit's message says about other commits."""

import re
from dataclasses import dataclass
from typing import Self

from livesmith_runtime.text import one_line

_ID = r"([0-9a-f]{8,40})\b"
_UPSTREAM = re.compile(
    rf"^(?:commit {_ID} upstream|\[? ?upstream commit {_ID}|\(cherry picked from commit {_ID})",
    re.MULTILINE | re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    upstream: str | None
    fixes: tuple[str, ...]
    reverts: tuple[str, ...]
    # Stable's maintainers mark a commit that they took only so that another would apply.
    needed_by: tuple[str, ...]
    cves: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        upstream = _UPSTREAM.search(text)
        return cls(
            title=one_line(text.partition("\n")[0]),
            upstream=upstream[upstream.lastindex or 0].lower() if upstream else None,
            fixes=tuple(re.findall(rf"^Fixes: *(?:commit )?{_ID}", text, re.MULTILINE)),
            reverts=tuple(re.findall(rf"This reverts\s+commit\s+{_ID}", text)),
            needed_by=tuple(re.findall(rf"^Stable-dep-of: *{_ID}", text, re.MULTILINE)),
            cves=tuple(dict.fromkeys(re.findall(r"CVE-\d{4}-\d{4,}", text))),
        )
