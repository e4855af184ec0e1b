"""Rewrites that have every statement of the fix in its place, and are wrong for the target.

Each case is a function in which + and - are the fix, U is a line that only the fix's kernel has,
and T one that only the target has. Where the patch goes its own way, M is a line that it
writes. It goes without W, which the fix adds, G, which both kernels have, and R, which the target
has where the fix removes O.
"""

from itertools import count

import pytest

from livesmith_contracts.advice import Strategy
from livesmith_contracts.resolution import Standing
from livesmith_kernel.apply import apply
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.adapt import adapt
from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.backport.placing.hunks import place_hunks
from livesmith_patcher.relevance import Relevance
from livesmith_patcher.target_status import fit
from tests.support.toy import make_toy_target
from tests.support.widgets import task_for

NUMBERS = count()
HEAD = " int store(struct box *b, int len)\n {\n"
# Further than a hunk's context reaches, and a line of context that keeps it from applying.
FAR = " \tfirst(b);\n \tsecond(b);\n"
DRIFT = "U\ttrace(b, 0);\nT\ttrace(b);\n"
ABOVE, BELOW = f"{FAR}{DRIFT} \tprepare(b);\n", " \tfill(b, len);\n \tmark(b);\n \tfinish(b);\n"
END = " \treturn 0;\n"


def around(added, before="", after=END, head=HEAD):
    return head + before + ABOVE + added + BELOW + after


def leaving(*statements, test="len > b->size"):
    return f"+\tif ({test}) {{\n" + "".join(f"+\t\t{s};\n" for s in statements) + "+\t}\n"


def side(listing, marks):
    rows = (row[1:] for row in listing.split("\n")[:-1] if row[0] in marks)
    return "".join(f"{row}\n" for row in rows) + ("" if "#define" in listing else "}\n")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return make_toy_target(tmp_path_factory.mktemp("doubts"))


class Case:
    def __init__(self, target, path, listing):
        top = "static int limit;\n\n"
        old, new = (top + side(listing, marks) for marks in (" -UGO", " +UGW"))
        (target.tree / path).write_text(top + side(listing, " -TGR"))
        self.target, self.path, self.listing = target, path, listing
        self.fix = unified_diff(path, old, new)
        assert not apply(parse(self.fix), target.read).clean

    def by_rule(self):
        fix = PatchedTree.of(parse(self.fix), self.target)
        placed = place_hunks(task_for(self.target, self.fix, Strategy.PLACE_HUNKS))
        return " ".join(judge(fix, placed.tree, placed.declared).differences)

    def verdict(self):
        text = self.target.read(self.path)
        text = text.replace(side(self.listing, " -TGR"), side(self.listing, " +TM"))
        fix = PatchedTree.of(parse(self.fix), self.target)
        return judge(fix, PatchedTree(self.target, {self.path: text}))

    def by_model(self):
        return " ".join(self.verdict().differences)


@pytest.fixture
def case(target):
    return lambda listing: Case(target, f"net/{next(NUMBERS)}.c", listing)


REJECT, JUMP = leaving("return -EINVAL"), leaving("err = -EINVAL", "goto out")
LOCK, UNLOCK = "\tspin_lock(&b->lock);\n", "\tspin_unlock(&b->lock);\n"
UNLOCKING = leaving(UNLOCK.strip(";\t\n"), "return -EINVAL")
ERR = " \tint err = 0;\n"
ALLOCATE = " \tbuf = kmalloc(8, GFP_KERNEL);\n \tif (!buf)\n \t\treturn -ENOMEM;\n"
SECOND = f"{FAR} \tagain(b);\n \tlast(b);\n"

WRONG = {
    "an exit under a lock that only the target takes": (
        around(REJECT, f"T{LOCK}", f"T{UNLOCK}{END}"),
        "without `spin_unlock",
    ),
    "an exit where the fix's kernel unlocks by itself": (
        around(REJECT, "U\tguard(rcu)();\nT\trcu_read_lock();\n", f"T\trcu_read_unlock();\n{END}"),
        "without `rcu_read_unlock",
    ),
    "an exit after an allocation that only the target frees": (
        around(REJECT, ALLOCATE, f"T\tkfree(buf);\n{END}"),
        "without `kfree(buf)",
    ),
    "an exit with a reference that only the target takes": (
        around(REJECT, "T\tdget(b->dentry);\n", f"T\tdput(b->dentry);\n{END}"),
        "without `dput",
    ),
    "a continue under the target's lock": (
        around(leaving("continue"), f" \twhile (next(b)) {{\nT{LOCK}", f"T{UNLOCK} \t}}\n{END}"),
        "without `spin_unlock",
    ),
    "an exit without what the target's own exits undo": (
        around(
            REJECT,
            "T\tenter(b);\nT\tif (b->dead)\nT\t\tgoto out;\n",
            f"Tout:\nT\tleave(b);\n{END}",
        ),
        "without `leave(b)",
    ),
    "an exit of the target's after the fix's allocation": (
        around(
            "+\tif (len)\n+\t\tbuf = kmalloc(len, GFP_KERNEL);\n",
            after=f"T\tif (b->dead)\nT\t\treturn -EIO;\n \tkfree(buf);\n{END}",
        ),
        "without `kfree(buf)",
    ),
    "an unlock of what the target does not lock": (
        around(UNLOCKING, f"U{LOCK}", f"U{UNLOCK}{END}"),
        "does not hold",
    ),
    "an unlock after the target's own": (
        around(UNLOCKING, f" {LOCK}T{UNLOCK}", f"U{UNLOCK}{END}"),
        "does not hold",
    ),
    "an unlock in another way than the target's": (
        around(
            UNLOCKING,
            f"U{LOCK}T\tspin_lock_bh(&b->lock);\n",
            f"U{UNLOCK}T\tspin_unlock_bh(&b->lock);\n{END}",
        ),
        "spin_unlock_bh",
    ),
    "a label that is past the unlock": (
        around(JUMP, f"{ERR} {LOCK}", f"Uout:\n {UNLOCK}Tout:\n \treturn err;\n"),
        "without `spin_unlock",
    ),
    "a label that unlocks what is not yet locked": (
        around(JUMP, ERR, f" {LOCK} \tlast(b);\nTout:\n {UNLOCK}Uout:\n \treturn err;\n"),
        "does not hold",
    ),
    "a label that frees once more": (
        around(
            leaving("kfree(buf)", "goto out"),
            ALLOCATE,
            f"Uout:\nTout:\nT\tkfree(buf);\n{END}",
        ),
        "does not hold",
    ),
    "a label that forgets the error": (
        around(JUMP, ERR, " out:\nU\treturn err;\nT\treturn 0;\n"),
        "nothing there reads `err`",
    ),
    "an error code from a function that says yes or no": (
        around(
            REJECT,
            head="Uint store(struct box *b, int len)\nTbool store(struct box *b, int len)\n {\n",
        ),
        "another kind",
    ),
    "false from a function that gives error codes": (
        around(leaving("return false"), "T\tif (!b)\nT\t\treturn -EIO;\n"),
        "another kind",
    ),
    "an error pointer where callers test for NULL": (
        around(
            leaving("return ERR_PTR(-EINVAL)"),
            " \tif (!b)\nU\t\treturn ERR_PTR(-EIO);\nT\t\treturn NULL;\n",
            " \treturn b;\n",
            " struct box *store(struct box *b, int len)\n {\n",
        ),
        "another kind",
    ),
    "a test for a negative value that the target has unsigned": (
        around(leaving("return -EINVAL", test="n < 0"), "U\tint n = len;\nT\tsize_t n = len;\n"),
        "unsigned",
    ),
    "a parameter of another type": (
        around(
            REJECT,
            head="Uint store(struct box *b, u32 len)\nTint store(struct box *b, int len)\n {\n",
        ),
        "`u32 len`",
    ),
    "a local of another type": (
        f"{HEAD}U\tu32 n;\nT\tu8 n;\n \tprepare(b);\n+\tn = len + 8;\n{BELOW}{END}",
        "`u32 n`",
    ),
    "a variable that the target computes otherwise": (
        f"{HEAD}{FAR}U\tlen = b->used;\nT\tlen = b->used / 4;\n \tprepare(b);\n"
        f"{REJECT}{BELOW}{END}",
        "`len = b->used / 4`",
    ),
    "a variable that the target changes after the check": (
        f"{HEAD}{ABOVE}{REJECT} \tmark(b);\nT\tlen += 8;\n \tfill(b, len);\n \tfinish(b);\n{END}",
        "`len += 8`",
    ),
    "a variable that the target uses before the check": (
        f"{HEAD}{FAR} \tmark(b);\nT\tclear(b, len);\n \tprepare(b);\n{REJECT}{BELOW}{END}",
        "`clear(b, len)`",
    ),
    "a use that goes beyond what is checked": (
        f"{HEAD}{FAR} \tprepare(b);\n{REJECT}U\tput(b, len);\nT\tput(b, len + 8);\n{BELOW}{END}",
        "`put(b, len + 8)`",
    ),
    "a new local that hides what the target's statements use": (
        f"{HEAD}+\tint limit = 0;\n \tint i;\n{DRIFT}{SECOND}T\tlimit++;\n{END}",
        "hides",
    ),
    "a call that sleeps under the target's spinlock": (
        around("+\tb->buf = kmalloc(len, GFP_KERNEL);\n", f"T{LOCK}", f"T{UNLOCK}{END}"),
        "may sleep",
    ),
    "a break that leaves an inner loop of the target's": (
        f"{HEAD} \twhile (next(b)) {{\nT\t\twhile (more(b)) {{\n"
        + "".join(f"U\t\t{s}(b);\nT\t\t\t{s}(b);\n" for s in "efgh")
        + "+\t\tif (b->dead)\n+\t\t\tbreak;\n"
        + "".join(f"U\t\t{s}(b);\nT\t\t\t{s}(b);\n" for s in "ijkl")
        + f"T\t\t}}\n \t}}\n{END}",
        "another loop",
    ),
    "a macro that the target defines otherwise": (
        f"T#define ROOM 64\n{HEAD}{SECOND} }}\n \nU#define A 1\n+#define ROOM 8\n #define B 1\n"
        " #define C 1\n",
        "ROOM",
    ),
    "a call that the target makes further up": (
        around("+\tpull(b, 4);\n", f"T\tpull(b, 4);\n{SECOND * 2}"),
        "twice",
    ),
    "a step that the target takes further up": (
        around("+\tlen -= 4;\n", f"T\tlen -= 4;\n{SECOND * 2}"),
        "twice",
    ),
}
RIGHT = {
    "an exit that unlocks": around(UNLOCKING, f" {LOCK}", f" {UNLOCK}{END}"),
    "an exit before the lock": around(REJECT, after=f" {LOCK} \tlast(b);\n {UNLOCK}{END}"),
    "an exit after the unlock": around(REJECT, f" {LOCK} {UNLOCK}", f" {LOCK} {UNLOCK}{END}"),
    "a jump to the unlock": around(JUMP, f"{ERR} {LOCK}", f" out:\n {UNLOCK} \treturn err;\n"),
    "a jump by way of another label": around(
        JUMP,
        f"{ERR} {LOCK}",
        f" done:\n {UNLOCK} \treturn err;\n out:\n \tcomplain(b);\n \tgoto done;\n",
    ),
    "a jump to free what is still NULL": around(
        JUMP, f"{ERR} \tchar *buf = NULL;\n", f"{ALLOCATE} out:\n \tkfree(buf);\n \treturn err;\n"
    ),
    "a check that an allocation worked": (
        f"{HEAD}{ABOVE} \tbuf = kmalloc(8, GFP_KERNEL);\n"
        + leaving("return -ENOMEM", test="!buf")
        + f"{BELOW} \tkfree(buf);\n{END}"
    ),
    "a lock of another branch": around(
        REJECT, f" \tif (b->fast) {{\n {LOCK} \t}} else {{\n", f" \t}}\n {UNLOCK}{END}"
    ),
    "a parameter that the fix does not use": around(
        REJECT,
        head="Uint store(struct box *b, int len, u8 n)\nTint store(struct box *b, int len)\n {\n",
    ),
}


@pytest.mark.parametrize(("listing", "doubt"), WRONG.values(), ids=WRONG)
def test_a_fix_that_means_something_else_in_the_target_is_for_review(case, listing, doubt):
    assert doubt in case(listing).by_model()


@pytest.mark.parametrize("listing", RIGHT.values(), ids=RIGHT)
def test_a_fix_that_suits_the_target_leaves_no_doubt(case, listing):
    assert case(listing).verdict().answer == "proven"


def renamed(ours, theirs, added):
    return f"{HEAD}{FAR} \tmark(b);\nU\t{ours}\nT\t{theirs}\n \t\tprepare(b);\n{added}{BELOW}{END}"


@pytest.mark.parametrize(
    ("ours", "theirs", "check"),
    [
        ("if (is_full(b, len) == 0)", "if (has_room(b, len))", "is_full(b->peer, len)"),
        ("if (bytes > 16 && b->big)", "if (words > 4 && b->big)", "bytes > 64"),
        ("if (same(b, len, from, to))", "if (same(b, len, at, at))", "from > to"),
    ],
)
def test_a_name_in_a_line_that_differs_otherwise_too_is_no_sure_rename(case, ours, theirs, check):
    listing = renamed(ours, theirs, leaving("return -EINVAL", test=check))
    assert case(listing).by_rule() and case(listing).verdict().answer == "unproven"


def test_a_hunk_is_not_left_out_because_its_twin_has_the_fix(case):
    block = f"{FAR} \tprepare(b);\n{REJECT}{BELOW}"
    twin, drifted = block.replace("+", " "), block.replace(" \tmark(b);\n", "U\tmark(b);\n")
    both = f"{HEAD}{twin}{SECOND}{drifted} \tagain(b);\n{SECOND}"
    assert "may be meant for" in case(f"{both}+\tb->done = 1;\n{END}").by_rule()
    alone = case(both + END)
    assert "may be meant for" in adapt(alone.fix, alone.target).refusal
    patches, files = parse(alone.fix), {alone.path: Relevance(compiled=True)}
    assert fit(patches, files, alone.target, Standing.AFFECTED, None).status == "partially_fixed"
    assert fit(patches, files, alone.target, Standing.FIXED, None).status == "already_fixed"


def test_half_of_a_hunk_that_the_target_has_is_left_out_for_review(case):
    there = REJECT.replace("+", "W") + REJECT.replace("+", "T")
    half = case(f"{HEAD}{ABOVE}{there} \tfill(b, len);\n+\tb->used = len;\n{SECOND}{END}")
    assert "at the place of the fix's" in half.by_rule()


REPLIES = {
    "a local that hides a global of the fix": (
        around(leaving("return -EINVAL", test="len > limit"), "M\tint limit = 4096;\n"),
        "`int limit`",
    ),
    "a local made up for what the fix's kernel computes": (
        around(
            leaving("return -EINVAL", test="len < header"),
            "U\tint header = measure(b);\nM\tint header = 0;\n",
        ),
        "`header = 0`",
    ),
    "a counter moved into its loop": (
        around(
            REJECT,
            "G\tint n = 0;\n \tlast(b);\n \twhile (next(b)) {\nM\tint n = 0;\n \tn++;\n",
            f" \t}}\n{END}",
        ),
        "`n = 0` runs under other",
    ),
    "an inner variable dropped for the outer one": (
        around(
            REJECT,
            " \tint i;\n \tfor (i = 0; i < 4; i++) {\nG\tint i;\n \ti = 9;\n",
            f" \t}}\n{END}",
        ),
        "`int i`",
    ),
    "a call dropped with its variable": (
        around(REJECT, "G\tint ignored = wake(b);\n"),
        "wake(b)",
    ),
    "an initial value for the wrong variable": (
        f"{HEAD}O\tint a, err;\nW\tint a, err = 0;\n"
        f"R\tint a, err, i;\nM\tint a, err, i = 0;\n{FAR}{END}",
        "`i = 0` in place of `err = 0`",
    ),
    "an initial value that the target computes otherwise": (
        f"{HEAD}O\tint n = len;\nW\tint n = min(len, 8);\n"
        f"R\tint n = len + 4;\nM\tint n = min(len + 4, 8);\n{FAR}{END}",
        "the target has `n = len + 4`",
    ),
    "a variable of the target's at the place of the fix's own": (
        f"{HEAD}W\tint err;\n \tint i;\nT\tint err;\n{FAR}"
        f"T\terr = -EIO;\n{FAR}{ABOVE}+\terr = test(b);\n{BELOW}T\treturn err;\n",
        "has a `err` of its own",
    ),
}


@pytest.mark.parametrize(("listing", "doubt"), REPLIES.values(), ids=REPLIES)
def test_a_reply_that_changes_a_variable_is_for_review(case, listing, doubt):
    assert doubt in case(listing).by_model()


@pytest.mark.parametrize(
    "hidden",
    ["// note\r\tlen = 0;", "// note \\ ", "/* note *\\\nM/ len = 0; /* */"],
)
def test_a_comment_that_the_compiler_reads_otherwise_is_refused(case, hidden):
    listing = around(f"M\t{hidden}\n{REJECT}")
    assert "compiler" in case(listing).verdict().faults[0]


def test_order_counts_inside_a_macro_too(case):
    test = "\tif (len > 8) len = 8;"
    rows = [" #define STORE(b, len) do {", *ABOVE.splitlines(), f"W{test}", *BELOW.splitlines()]
    listing = "".join(f"{row} \\\n" for row in (*rows, f"M{test}")) + " } while (0)\n"
    assert case(listing).verdict().answer != "proven"
