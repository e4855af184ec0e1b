"""The clone's logic, on a repository that the tests construct."""

import pytest

from livesmith_kernel.apply import apply
from livesmith_kernel.patch import parse
from livesmith_resolver.resolve import Question, Resolver
from livesmith_resolver.settings import ResolverSettings
from livesmith_resolver.versions import Kernel
from livesmith_runtime.errors import InputError
from tests.support import cves
from tests.support.cves import BUG, CVE, MAINLINE, TITLE, sha
from tests.support.stable import Stable
from tests.support.toy import CORE

C = "net/core.c"
FIX = {C: ("\treset(id);", "\tcheck(id);\n\treset(id);")}
UNFIX = {C: FIX[C][::-1]}
BACKPORT = f'{TITLE}\n\n[ Upstream commit {MAINLINE} ]\n\nFixes: {BUG[:12]} ("net: add")\n'
LINK = "https://git.kernel.org/stable/c/"


@pytest.fixture
def stable(tmp_path):
    stable = Stable(tmp_path / "stable.git", {C: CORE, "other.c": "a\n"})
    stable.release(8)
    return stable


@pytest.fixture
def ask(stable, tmp_path):
    async def ask(record, name=".dyad", release="6.1.8", fixes=()):
        resolver = Resolver(ResolverSettings(), tmp_path, stable.folder)
        records = [(name, record)] if record else []
        return await resolver.resolve(Question(CVE, Kernel.of_release(release), records, fixes))

    return ask


def naming(*commits):
    return cves.dyad([*(("5.6", BUG, "6.1.9", commit) for commit in commits), cves.PAIRS[-1]])


def roles(answer):
    return [(commit.commit_id, commit.role) for commit in answer.resolution.selected]


def patched(answer):
    applied = apply(parse(answer.patch), {C: CORE, "other.c": "a\n"}.get)
    assert applied.clean
    return applied.after[C]


async def test_the_patch_comes_from_the_clone_without_a_diff_that_its_message_quotes(stable, ask):
    fix = stable.commit(f"{BACKPORT}\nTo reproduce:\n\n{cves.DIFF}", FIX)
    answer = await ask(naming(fix))
    assert patched(answer) == CORE.replace(*FIX[C])
    (commit,) = answer.resolution.selected
    assert (commit.origin, commit.upstream, commit.title) == ("stable-git", MAINLINE, TITLE)
    assert not answer.resolution.caveats


@pytest.mark.parametrize("record", ["older than the backport", "NVD", "another issuer"])
async def test_the_clone_finds_the_backport_that_a_record_does_not_place(stable, ask, record):
    fix = stable.commit(BACKPORT, FIX)
    records = {
        "older than the backport": (naming(), ".dyad"),
        "NVD": (cves.nvd_reply(sha("elsewhere"), fix, MAINLINE), ".json"),
        "another issuer": (cves.foreign_json("kernel", "", LINK + MAINLINE[:12]), ".json"),
    }
    answer = await ask(*records[record])
    assert roles(answer) == [(fix, "fix")] and answer.resolution.selected[0].branch == "6.1.y"


async def test_a_linked_commit_that_another_fixes_is_never_picked(stable, ask):
    bug = stable.commit("net: add", {"other.c": "b\n"})
    fix = stable.commit(f"{TITLE}\n\nFixes: {bug[:12]}\n", FIX)
    answer = await ask(cves.foreign_json("kernel", "", LINK + bug, LINK + fix), ".json")
    assert roles(answer) == [(fix, "fix")]
    assert [(c.role, c.score) for c in answer.resolution.candidates][-1] == ("introducer", 0)


async def test_follow_ups_are_added_in_order_unless_they_were_reverted(stable, ask):
    fix = stable.commit(BACKPORT, FIX)
    stable.release(9)
    first = stable.commit(f"mend\n\nFixes: {MAINLINE[:12]} (x)\n", {C: ("check(id)", "check(+id)")})
    bad = stable.commit(f"spoil\n\nFixes: {fix[:12]}\n", {"other.c": "b\n"})
    stable.commit(f"Revert spoil\n\nThis reverts commit {bad}.\n", {"other.c": "a\n"})
    second = stable.commit(f"again\n\nFixes: {first[:12]}\n", {C: ("check(+id)", "check(-id)")})
    answer = await ask(naming(fix))
    assert roles(answer) == [(fix, "fix"), (first, "follow_up"), (second, "follow_up")]
    assert "check(-id)" in patched(answer) and len(answer.resolution.caveats) == 2
    own = await ask(naming(fix), fixes=[("f", cves.format_patch(fix).encode())])
    assert own.resolution.obstacle.code == "incomplete_fix"


async def test_a_reverted_fix_is_held_until_it_is_applied_again(stable, ask):
    fix = stable.commit(BACKPORT, FIX)
    undo = f"Revert\n\nThis reverts commit {fix} which is\ncommit {sha('x')[:7]} upstream.\n"
    revert = stable.commit(undo, UNFIX)
    answer = await ask(naming(fix))
    assert answer.patch is None and answer.resolution.obstacle.code == "incomplete_fix"
    assert revert[:12] in answer.resolution.obstacle.summary
    again = stable.commit(BACKPORT, {C: ("\treset(id);", "\tbetter(id);\n\treset(id);")})
    answer = await ask(naming(fix))
    assert roles(answer) == [(again, "fix")] and "better(id)" in patched(answer)


async def test_prerequisites_are_those_that_the_release_lacks_and_the_fix_needs(stable, ask):
    marked = stable.commit(f"helper\n\nStable-dep-of: {MAINLINE[:12]} (x)\n", {"other.c": "b\n"})
    stable.commit("unrelated", {C: ("limit = 16", "limit = 8")})
    unmarked = stable.commit("rename", {C: ("gadget_reset, int", "gadget_reset, long")})
    stable.release(9)
    fix = stable.commit(BACKPORT, FIX)
    answer = await ask(naming(fix))
    assert roles(answer) == [(marked, "prerequisite"), (unmarked, "prerequisite"), (fix, "fix")]
    assert "limit = 16" in patched(answer)
    assert roles(await ask(naming(fix), release="6.1.9")) == [(fix, "fix")]


async def test_without_records_one_commit_that_names_the_cve_is_taken_and_two_are_not(stable, ask):
    fix = stable.commit(f"{TITLE}\n\nThis is {CVE}.\n", FIX)
    answer = await ask(None)
    assert roles(answer) == [(fix, "fix")] and "No record names" in answer.resolution.caveats[0]
    stable.commit(f"other\n\nLike {CVE}.\n", {"other.c": "b\n"})
    answer = await ask(None)
    assert answer.patch is None and answer.resolution.obstacle.code == "low_confidence"


async def test_a_clone_that_is_older_than_the_fix_says_so(ask):
    resolution = (await ask(naming(sha("later")))).resolution
    assert resolution.obstacle.code == "patch_fetch_failed"
    assert "show no follow-up or revert" in resolution.caveats[0]


async def test_a_damaged_clone_is_unavailable(stable, ask):
    fix = stable.commit(BACKPORT, FIX)
    blob = str(stable.repository[fix].tree[C].id)
    (stable.folder / "objects" / blob[:2] / blob[2:]).unlink()
    resolution = (await ask(naming(fix))).resolution
    assert resolution.obstacle.code == "patch_fetch_failed"
    assert "unavailable" in {source.status for source in resolution.sources}


def test_a_folder_that_is_no_repository_is_refused(tmp_path):
    with pytest.raises(InputError, match="git repository"):
        Resolver(ResolverSettings(), tmp_path, tmp_path)
