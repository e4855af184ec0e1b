"""Small definitions from the fix's own kernel: looked up, copied, and judged."""

import asyncio
import random
import subprocess

import pytest

from livesmith_contracts.advice import Strategy
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_contracts.resolution import Commit, SourceStatus
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.enumerators import enumerators
from livesmith_kernel.c.items import outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import unified_diff
from livesmith_patcher.adapt import adapt
from livesmith_patcher.check.prerequisites import judge_with_prerequisites
from livesmith_patcher.round import carry_out
from livesmith_resolver.resolve import Question, Resolver
from livesmith_resolver.settings import ResolverSettings
from livesmith_resolver.versions import Kernel
from tests.support.stable import Stable
from tests.support.toy import make_toy_target
from tests.support.web import Reply, StandIn, serving
from tests.support.widgets import task_for

KERNEL = Kernel.of_release("6.1.1")
SOURCE, HEADER, CORE = "net/tunnel.c", "include/net/link.h", "net/core/link.c"
CODE = """\
#include <net/tunnel.h>

static int quota;

#ifdef CONFIG_FAST
int tunnel_fast(struct link *l)
{
\t/* fast */
\treturn quota;
}
#endif

int tunnel_change(struct link *l)
{
\t/* change */
\treturn 0;
}
"""
OLD = {
    "Makefile": "VERSION = 6\nPATCHLEVEL = 1\n",
    ".config": "CONFIG_NS=y\n",
    SOURCE: CODE,
    "include/net/tunnel.h": "#include <net/link.h>\n",
    HEADER: """\
#ifndef _LINK_H
#define _LINK_H
struct link { int owner, flags, mtu; };
#define LINK_F_UP 1
#define LINK_F_VENDOR 2
enum link_state { LINK_IDLE, LINK_BUSY, LINK_LAST };
int capable(int owner);
void spin_lock(struct link *l);
/* more */
#endif
""",
    CORE: "#include <net/link.h>\n",
}
DECLARED = """\
#define LINK_F_DEAD 2
#define LINK_ROOM(l) \\
\t((l)->mtu - 20)
int link_capable(const struct link *l);
int link_in_quota(const struct link *l);
int link_count(void);
int link_long(int n);
int link_far(int n);
static inline int link_gen(struct link *l) { return l->generation; }
static inline int link_on(void) { return static_branch_likely(&link_key); }
static inline int link_all(void) { return link_total; }
static inline int link_kill(struct link *l)
{
\tl->flags = 0;
\treturn 0;
}
static inline int link_hold(struct link *l)
{
\tspin_lock(l);
\treturn 0;
}
#ifdef CONFIG_NS
static inline int link_owner(struct link *l) { return l->owner; }
#else
static inline int link_owner(struct link *l) { return 0; }
#endif
#ifdef CONFIG_NEWER
#define link_safe(l) ((l)->mtu > 0)
#else
#define link_safe(l) 1
#endif
#ifdef __BIG_ENDIAN
#define link_low(l) ((l)->mtu >> 8)
#endif
enum { LINK_SIZED = sizeof(int) };
"""
DEFINED = """\
#include <net/link.h>
static int quota;

static int is_root(int owner)
{
\tint root = 0;

\treturn owner == root;
}

int link_capable(const struct link *l)
{
\treturn is_root(l->owner) || capable(l->owner);
}
EXPORT_SYMBOL_GPL(link_capable);

int link_in_quota(const struct link *l)
{
\treturn l->mtu < quota;
}

int link_count(void)
{
\tstatic int count;

\treturn count++;
}

int link_long(int n)
{
"""
DEFINED += "\tn++;\n" * 40 + "\treturn n;\n}\n"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    return make_toy_target(folder, files=OLD, compiled={"vmlinux": [SOURCE, CORE]})


def make_clone(folder):
    stable = Stable(folder, OLD)
    stable.repository.references.create("refs/tags/v6.1.1", stable.release(1))
    stable.commit("Add a state", {HEADER: ("LINK_LAST", "LINK_GONE, LINK_LAST")})
    stable.tip = stable.commit("Add helpers", {HEADER: ("/* more */\n", DECLARED), CORE: DEFINED})
    return stable


@pytest.fixture(scope="module")
def stable(tmp_path_factory):
    return make_clone(tmp_path_factory.mktemp("stable"))


def fix(condition, places=("change",)):
    text = CODE
    for place in places:
        text = text.replace(f"\t/* {place} */\n", f"\tif ({condition})\n\t\treturn -1;\n")
    return unified_diff(SOURCE, CODE, text)


def look_up(stable, patch, recorded=()):
    resolver = Resolver(ResolverSettings(offline=True), stable.folder, stable.folder)
    return asyncio.run(resolver.prerequisites(patch, KERNEL, (), recorded))


def task(target, stable, patch):
    known = look_up(stable, f"base-commit: {stable.tip}\n{patch}")
    return task_for(target, patch, Strategy.COPY_PREREQUISITE, prerequisites=known)


def compile_it(target, tree):
    command = ["gcc", "-fsyntax-only", "-Wall", "-Werror", f"-I{target.tree}/include", "-xc", "-"]
    subprocess.run(command, input=tree.read(SOURCE), text=True, check=True)


@pytest.mark.parametrize(
    ("condition", "copied"),
    [
        ("!link_capable(l)", [f"is_root from {CORE}", f"link_capable from {CORE}"]),
        ("LINK_ROOM(l) < 0", [f"LINK_ROOM from {HEADER}"]),
        ("link_owner(l)", [f"link_owner from {HEADER}"]),
    ],
)
def test_a_helper_that_only_reads_is_copied_and_proven(target, stable, condition, copied):
    done = carry_out(task(target, stable, fix(condition)))
    named = [f"copy {what} at commit {stable.tip[:12]}" for what in copied]
    assert [edit.description for edit in done.record.edits] == named
    assert done.record.review == ()
    assert "{ return 0; }" not in done.patch
    compile_it(target, done.tree)


def test_a_copy_stands_outside_an_if_that_only_one_user_is_under(target, stable):
    done = carry_out(task(target, stable, fix("!link_capable(l)", ("fast", "change"))))
    compile_it(target, done.tree)


@pytest.mark.parametrize(
    ("condition", "doubt"),
    [
        ("l->flags & LINK_F_DEAD", "the value that the target gives to LINK_F_VENDOR"),
        ("l->flags & LINK_F_DEAD", "nothing in the target sets"),
        ("l->flags == LINK_GONE", "the value that the target gives to LINK_LAST"),
        ("link_kill(l)", "writes to memory"),
        ("link_hold(l)", "calls spin_lock()"),
        ("!link_safe(l)", "depends on CONFIG_NEWER"),
    ],
)
def test_what_may_rest_on_other_changes_leaves_a_doubt(target, stable, condition, doubt):
    done = carry_out(task(target, stable, fix(condition)))
    assert doubt in " ".join(done.record.review)
    compile_it(target, done.tree)


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ("link_count()", "has a static variable"),
        ("link_in_quota(l)", "that file's own quota, and net/tunnel.c has another"),
        ("link_gen(l)", "the member generation"),
        ("link_on()", "uses static_branch_likely"),
        ("link_all()", "needs link_total, which the target lacks too"),
        ("link_long(1)", "more than 40 lines"),
        ("link_far(1)", "no C file nearby has its body"),
        ("link_low(l)", "does not single out one definition"),
        ("l->mtu > LINK_SIZED", "cannot be worked out"),
        ("link_unheard_of(l)", "nor in a header 3 or fewer includes away"),
    ],
)
def test_what_cannot_be_copied_is_refused_with_the_cause(target, stable, condition, reason):
    with pytest.raises(Refused, match=reason):
        carry_out(task(target, stable, fix(condition)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("owner == root", "owner != root"),
        (" || capable", " && capable"),
        ("static inline int link_capable", "int link_capable"),
        ("if (!link_capable", "if (link_capable"),
        ("capable(l->owner);\n}", "capable(l->owner);\n} int hidden;"),
        ("static int quota;", "static int quota = 1;"),
    ],
)
def test_the_checker_takes_no_proposers_word(target, stable, old, new):
    context = task(target, stable, fix("!link_capable(l)"))
    tree = carry_out(context).tree

    def answer(patch, known=context.prerequisites):
        return judge_with_prerequisites(context.tree, patch, Correspondence(), known).answer

    assert old in tree.read(SOURCE)
    assert answer(tree) == "proven"
    assert answer(tree, Prerequisites()) != "proven"
    assert answer(tree.edited({SOURCE: tree.read(SOURCE).replace(old, new)})) != "proven"


def test_a_copy_that_would_capture_another_variable_is_not_proven(target, stable):
    context = task(target, stable, fix("link_in_quota(l)"))
    copy = f"static {context.prerequisites.named('link_in_quota', SOURCE)[0].text}\n#ifdef"
    patch = context.tree.edited({SOURCE: context.tree.read(SOURCE).replace("#ifdef", copy)})
    verdict = judge_with_prerequisites(context.tree, patch, Correspondence(), context.prerequisites)
    assert "uses that file's own quota" in " ".join(verdict.differences)


def test_what_the_targets_release_has_is_not_recorded(target, stable):
    known = task(target, stable, fix("!capable(l->flags & LINK_F_UP)")).prerequisites
    assert known == Prerequisites(commit=stable.tip)


def test_the_commit_of_the_records_is_used_with_a_doubt(target, stable):
    patch = fix("!link_capable(l)")
    known = look_up(stable, patch, [Commit(source="", reason="", commit_id=stable.tip)])
    (doubt,) = adapt(patch, target, prerequisites=known).doubts
    assert "nothing shows that the fix was written for that tree" in doubt


@pytest.mark.parametrize(
    "head", ["From {} Mon Sep 17 00:00:00 2001\nSubject: Fix\n\n", "base-commit: linux-6.1.y\n"]
)
def test_a_resolution_keeps_the_definitions_as_a_blob(stable, head):
    given = [("fix.patch", (head.format(stable.tip) + fix("!link_capable(l)")).encode())]
    resolver = Resolver(ResolverSettings(offline=True), stable.folder, stable.folder)
    question = Question("CVE-2026-0001", KERNEL, fixes=given, wants_prerequisites=True)
    answer = asyncio.run(resolver.resolve(question))
    known = Prerequisites.model_validate_json(answer.blobs[answer.resolution.prerequisites.sha256])
    assert (known.commit, known.is_assumed) == (stable.tip, False)
    assert [entry.name for entry in known.found] == ["link_capable", "is_root"]
    assert answer.resolution.sources[-1].status is SourceStatus.ANSWERED


def test_a_fix_that_names_no_tree_is_told_how_to(target, stable):
    patch = fix("!link_capable(l)")
    assert "base-commit:" in adapt(patch, target, prerequisites=look_up(stable, patch)).refusal


@pytest.mark.parametrize("lost", [HEADER, "include/net"])
def test_a_damaged_clone_is_not_taken_for_nothing_found(target, tmp_path, lost):
    stable = make_clone(tmp_path)
    name = str(stable.repository[stable.tip].tree[lost].id)
    (tmp_path / "objects" / name[:2] / name[2:]).unlink()
    with pytest.raises(Refused, match="the clone is partial or damaged"):
        carry_out(task(target, stable, fix("!link_capable(l)")))


def test_the_web_gives_what_a_direct_include_declares(tmp_path):
    files = {"Makefile": "all:\n", SOURCE: "#include <net/link.h>\n", HEADER: DECLARED}

    async def ask(server, cache):
        url = f"{server.url}/{{commit}}/{{path}}"
        resolver = Resolver(ResolverSettings(offline=False, file_url=url), tmp_path / cache)
        patch = f"base-commit: v6.1.9\n{fix('!link_capable(l)')}"
        try:
            return await resolver.prerequisites(patch, KERNEL, ())
        finally:
            await resolver.aclose()

    with serving(StandIn("patches")) as server:
        server.pages = {f"/v6.1.9/{p}": t.encode() for p, t in {**files, CORE: DEFINED}.items()}
        known = asyncio.run(ask(server, "first"))
        assert ([e.name for e in known.found], known.gaps) == (["link_capable", "is_root"], ())
        server.otherwise = Reply(status=403)
        assert "status 403" in asyncio.run(ask(server, "second")).gaps[0]


def test_the_values_of_enumerators_are_the_compilers():
    chance, source = random.Random(1), ""
    for n in range(100):
        entries = []
        for i in range(6):
            operands = ["1", "3L", "0x10", "010", "-1", *(f"E{n}_{j}" for j in range(i))]
            a, b, c = chance.choices(operands, k=3)
            one, other = chance.choices("+-|&", k=2)
            value = chance.choice(["", f" = {a}", f" = {a} {one} {b} {other} {c}", " = 1 << 2 + 1"])
            entries.append(f"E{n}_{i}{value}")
        text = f"enum {{ {', '.join(entries)} }};\n"
        known = {k: v for k, v in enumerators(outline(text)[0]).items() if v is not None}
        source += text + "".join(f'_Static_assert({k} == {v}, "");\n' for k, v in known.items())
    assert source.count("_Static_assert") > 200
    subprocess.run(["gcc", "-fsyntax-only", "-w", "-xc", "-"], input=source, text=True, check=True)
