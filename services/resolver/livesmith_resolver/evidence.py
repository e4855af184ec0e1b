"""All that the records say about one CVE, taken together."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from livesmith_contracts.base import Blob
from livesmith_contracts.resolution import CveMetadata, Source, SourceStatus, Standing
from livesmith_resolver import records
from livesmith_resolver.statement import RecordError, Span, Statement, same_commit
from livesmith_resolver.versions import Kernel, Version

_NAMED = re.compile(r"(CVE-\d{4}-\d+)\.\w+$")


@dataclass
class Evidence:
    metadata: CveMetadata
    sources: list[Source] = field(default_factory=list)
    # The bytes of every blob that a source names.
    kept: dict[str, bytes] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    fixes: dict[str, Version | None] = field(default_factory=dict)
    named_by: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # The records of other CVEs, which this one's fix may have brought.
    later: dict[str, "Evidence"] = field(default_factory=dict)

    def keep(self, data: bytes) -> Blob:
        blob = Blob.of(data)
        self.kept[blob.sha256] = data
        return blob

    def read_file(self, name: str, data: bytes) -> None:
        """Take in a local record, by its path in the operator's folder."""
        blob = self.keep(data)
        named = _NAMED.search(name)
        if named and named[1] != self.metadata.cve_id:
            later = self.later.setdefault(named[1], Evidence(CveMetadata(cve_id=named[1])))
            later.read_file(name, data)
            self.sources.append(later.sources[-1].model_copy(update={"kind": "later_cve"}))
            return
        try:
            kind, statement = records.read(self.metadata.cve_id, name, data)
        except RecordError as error:
            self.pass_over(name, str(error), blob)
            return
        # vulns.git moves a rejected CVE to another folder, and leaves it saying PUBLISHED.
        if "rejected" in name.split("/"):
            statement = as_rejected(statement)
        self.add(statement, Source(kind=kind, name=name, detail=describe(statement), blob=blob))

    def pass_over(self, name: str, reason: str, blob: Blob | None = None) -> None:
        detail, status = f"passed over: {reason}", SourceStatus.UNUSABLE
        self.sources.append(
            Source(kind="unusable", name=name, detail=detail, blob=blob, status=status)
        )

    def add(self, statement: Statement, source: Source) -> None:
        """An earlier record's word stands, and this one fills its gaps."""
        self.sources.append(source)
        self.statements.append(statement)
        self.spans += statement.spans
        said = vars(self.metadata)
        gaps = {k: v for k, v in vars(statement.metadata).items() if not said[k] and v != said[k]}
        if gaps:
            self.metadata = self.metadata.model_copy(update=gaps)
        for commit, release in {**dict.fromkeys(statement.assigned), **statement.fixes}.items():
            known = commit if commit in self.fixes else self._known_as(commit)
            if len(known) < len(commit):
                self.fixes = {commit if fix == known else fix: r for fix, r in self.fixes.items()}
                self.named_by[commit], known = self.named_by.pop(known), commit
            if release and not self.fixes.get(known):
                self.fixes.pop(known, None)  # the record that places a fix also gives its order
            self.fixes[known] = self.fixes.get(known) or release
            if statement.source not in self.named_by[known]:
                self.named_by[known].append(statement.source)

    def _known_as(self, commit: str) -> str:
        for fix in self.fixes:
            if fix[0] == commit[0] and same_commit(fix, commit):
                return fix
        return commit

    @property
    def assigned(self) -> list[str]:
        return list(dict.fromkeys(c for statement in self.statements for c in statement.assigned))

    @property
    def by_kernel_team(self) -> bool:
        return any(statement.by_kernel_team for statement in self.statements)

    @property
    def about_kernel(self) -> bool | None:
        """False only if a record names another product, and none may be about the kernel."""
        said = {statement.about_kernel for statement in self.statements}
        return True if True in said else False if said == {False} else None

    @property
    def unavailable(self) -> list[Source]:
        gaps = (SourceStatus.UNAVAILABLE, SourceStatus.UNUSABLE)
        return [source for source in self.sources if source.status in gaps]

    def brought_the_bug(self, commit: str) -> bool:
        # A first fix that was faulty may be both, and then it has a release of its own.
        return not self.fixes.get(commit) and any(
            same_commit(commit, blamed) for s in self.statements for blamed in s.introducers
        )

    def standing(self, kernel: Kernel) -> Standing:
        if spans := list(dict.fromkeys(self.spans)):  # a .dyad and a JSON record say the same
            return _standing(spans, kernel)
        return _rough_standing([s for entry in self.statements for s in entry.rough_spans], kernel)


def as_rejected(statement: Statement) -> Statement:
    return replace(statement, metadata=statement.metadata.model_copy(update={"rejected": True}))


def describe(statement: Statement) -> str:
    if statement.metadata.rejected:
        return "says that the CVE is rejected"
    if statement.about_kernel is False:
        return "is about another product"
    placed = len(list(filter(None, statement.fixes.values())))
    return f"names {len(statement.fixes or statement.assigned)} fixes, {placed} with their release"


def _standing(spans: list[Span], kernel: Kernel) -> Standing:
    series = kernel.version.series

    def on_branch(release: Version | None) -> bool:
        return release is not None and release.series == series and not release.is_mainline

    def got_bug(span: Span) -> bool | None:
        return kernel.has(span.introduced) if span.introduced else True

    telling = [span for span in spans if on_branch(span.fixed) or on_branch(span.introduced)]
    if not telling:
        inherited = [span for span in spans if not span.introduced or span.introduced.is_mainline]
        # Another stable branch's fix says nothing of this one, unless mainline has none at all.
        telling = [span for span in inherited if span.fixed and span.fixed.is_mainline] or inherited
    states = {(got_bug(span), kernel.has(span.fixed) if span.fixed else False) for span in telling}
    if (True, False) in states:
        return Standing.AFFECTED
    if any(None in state for state in states):
        return Standing.UNKNOWN
    return Standing.FIXED if (True, True) in states else Standing.NOT_AFFECTED


def _rough_standing(spans: list[Span], kernel: Kernel) -> Standing:
    """These spans miss bugs that were backported, so they never say that a kernel is clear."""
    inside = any(
        (span.introduced or kernel.version) <= kernel.version < span.fixed
        for span in spans
        if span.fixed
    )
    return Standing.AFFECTED if inside and kernel.exact else Standing.UNKNOWN
