"""Exports, trace events and additions to headers, on a toy driver."""

import pytest

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.interfaces import events, exports, linkage
from tests.support.miniature import declared
from tests.support.toy import make_toy_target

HEADER, TRACE, CORE, USER = "include/linux/bell.h", "net/trace.h", "net/bell.c", "net/door.c"
INCLUDES = '#include <linux/bell.h>\n#include "trace.h"\n\n'
PROTOTYPE = "int bell_ring(struct bell *b);\n"
RING = "int bell_ring(struct bell *b)\n{\n\tif (b->mute)\n\t\treturn -EBUSY;\n\treturn 0;\n}\n"
EXPORT = "EXPORT_SYMBOL(bell_ring);\n"
FILES = {
    HEADER: f"struct bell;\n{PROTOTYPE}",
    TRACE: """\
#define TRACE_SYSTEM bell
DECLARE_EVENT_CLASS(bell_class, TP_PROTO(struct bell *b), TP_fast_assign(note(b->id);));
#undef DEFINE_BELL_EVENT
#define DEFINE_BELL_EVENT(name) \\
	DEFINE_EVENT(bell_class, bell_##name, TP_PROTO(struct bell *b))
DEFINE_BELL_EVENT(open);
TRACE_EVENT(bell_shut, TP_PROTO(int id), TP_fast_assign(note(id);));
""",
    CORE: f"{INCLUDES}{RING}{EXPORT}\nvoid bell_start(void)\n{{\n"
    "\tregister_trace_bell_shut(hear, NULL);\n}\n",
    USER: f"{INCLUDES}int door_open(struct bell *b)\n{{\n\ttrace_bell_open(b);\n"
    "\treturn bell_ring(b);\n}\n",
}
REMOVED = (CORE, f"{RING}{EXPORT}\n", "")
NEW_EVENT = (TRACE, "(open);\n", "(open);\nDEFINE_BELL_EVENT(knock);\n")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    compiled = {"vmlinux": [CORE], "net/door.ko": [USER]}
    return make_toy_target(tmp_path_factory.mktemp("bell"), files=FILES, compiled=compiled)


def one_round(tree):
    work = Candidate(tree)
    events.silence_events(work)
    linkage.keep_linkage(work)
    exports.keep_exports(work)
    return work


def transformed(target, *edits):
    """The checker must find no fault in it, and a second round leave it alone."""
    texts = dict(FILES)
    for path, old, new in edits:
        assert old in texts[path]
        texts[path] = texts[path].replace(old, new)
    tree = PatchedTree(target, texts)
    work = one_round(tree)
    assert not judge(tree, work.tree, declared(work)).faults
    assert one_round(work.tree).tree.diff() == work.tree.diff()
    return work


def before_return(text):
    return USER, "\treturn bell_ring", f"{text}\treturn bell_ring"


def test_a_removed_export_stays(target):
    work = transformed(target, REMOVED, (HEADER, PROTOTYPE, ""), (USER, "bell_ring(b)", "0"))
    assert work.tree.changed == [USER]
    assert "calls the old bell_ring any more" in " ".join(work.review)


def test_an_export_that_becomes_inline_is_refused(target):
    with pytest.raises(Refused, match="moves the exported bell_ring"):
        transformed(target, REMOVED, (HEADER, PROTOTYPE, f"static inline {RING}"))


def test_an_export_keeps_its_kind(target):
    work = transformed(target, (CORE, "EXPORT_SYMBOL(", "EXPORT_SYMBOL_GPL("))
    assert work.tree.changed == []
    assert "which modules may link with bell_ring" in work.review[0]


@pytest.mark.parametrize(
    ("written", "left"),
    [
        ("if (b) trace_bell_knock(b,\n1); else stop();", "if (b) (void)0; /*"),
        ("trace_bell_knock(b, b->n++, take(b));", "(void)(b->n++), (void)(take(b));"),
        ("int id = b->id; trace_bell_knock(id);", "(void)(id);"),
        ("if (trace_bell_knock_enabled()) count(b);", "if (false /*"),
    ],
)
def test_a_new_event_goes_and_the_effects_of_its_arguments_stay(target, written, left):
    work = transformed(target, NEW_EVENT, before_return(f"\t{written}\n"))
    assert work.tree.changed == [USER]
    assert left in work.read(USER)
    assert work.read(USER).count("\n") == FILES[USER].count("\n") + written.count("\n") + 1
    assert "trace_bell_open(b);" in work.read(USER)
    assert "calls in door_open: bell_knock." in work.review[0]


@pytest.mark.parametrize(
    "change",
    [
        ("note(b->id)", "note(b ? b->id : 0)"),
        ("DEFINE_BELL_EVENT(open);", "TRACE_EVENT(bell_open, TP_PROTO(void *b));"),
    ],
)
def test_nothing_fires_an_event_that_the_fix_changes(target, change):
    work = transformed(target, (TRACE, *change))
    assert work.tree.changed == [USER]
    assert "trace_bell_open(" not in work.read(USER)
    assert "change to bell_open is not in the module" in work.review[0]


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ([(TRACE, "note(id)", "note(0)")], "bell_start in net/bell.c listens"),
        ([NEW_EVENT, (USER, "int door", "#define K trace_bell_knock(b)\nint door")], "in a macro"),
    ],
)
def test_an_event_that_cannot_fall_silent_is_refused(target, edits, reason):
    with pytest.raises(Refused, match=reason):
        transformed(target, *edits)
