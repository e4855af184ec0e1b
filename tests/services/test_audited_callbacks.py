"""What the audit makes of callbacks, on objects compiled for this machine."""

import subprocess
from types import SimpleNamespace

import pytest

from livesmith_builder.audit import ownership, switches
from livesmith_builder.audit.originals import with_original_names
from livesmith_builder.audit.statements.account import Account
from livesmith_builder.audit.subject import Pair, Subject
from livesmith_kernel.apply import Application
from livesmith_kernel.binary.compiled import DUMP_FLAGS, Compiled
from tests.support.toy_audit import subject_of

OLD = "struct dial { int n, on; } first;\nint turn(struct dial *d) { return d->n; }\n"
NEW = """\
struct dial {{ int n, on; }} first;
struct livesmith_side {{ int on; }};
int key;
struct livesmith_side *livesmith_side(struct dial *d) {{ return (void *)(d + 1); }}
int turn(struct dial *d) {{ return d->n / {place}; }}
void set(struct dial *d) {{ {place} = 7; }}
static void livesmith_early(void) {{ set(&first); }}
void (*hook)(void) __attribute__((section(".kpatch.callbacks.{phase}"))) = livesmith_early;
{more}
"""


def compiled(folder, name, text):
    (folder / f"{name}.c").write_text(text)
    flags = ["-O1", "-ffunction-sections", "-fdata-sections", *DUMP_FLAGS.split()]
    subprocess.run(["gcc", "-c", *flags, f"{name}.c"], cwd=folder, check=True)
    return Compiled(folder / f"{name}.o")


@pytest.mark.parametrize(
    ("place", "phase", "more", "missing"),
    [
        ("key", "pre_patch", "", None),
        ("key", "post_patch", "", "key"),
        ("key", "pre_patch", "void later(struct dial *d) { set(d); }", "key"),
        ("d->on", "pre_patch", "", "struct dial.on"),
        ("livesmith_side(d)->on", "pre_patch", "", "struct livesmith_side.on"),
    ],
)
def test_only_a_global_that_pre_patch_alone_sets_is_ready(tmp_path, place, phase, more, missing):
    subject = subject_of(tmp_path, OLD, NEW.format(place=place, phase=phase, more=more))
    said = [finding.summary for finding in Account(with_original_names(subject)).findings()]
    assert len(said) == bool(missing) and all(f"leaves in {missing} and" in s for s in said), said


TABLE = """\
struct net { int users; };
struct ops { void (*release)(struct net *); };
struct entry { const struct ops *ops; };
void get_net(struct net *), put_net(struct net *), plain(struct net *), keep(const void *);
const struct ops ops = { plain };
void lists(void) { static const struct entry all[] = { { &ops } }; keep(all); }
void folds(struct net *net) { const struct ops *own = &ops; own->release(net); }
void opens(struct net *net) { plain(net); }
"""
SWITCH = """\
static void releases(struct net *net) { put_net(net); }
static void livesmith_write(struct ops *live) { live->release = releases; }
static void livesmith_early(void) { livesmith_write((void *)&ops); }
void (*hook)(void) __attribute__((section(".kpatch.callbacks.pre_patch"))) = livesmith_early;
"""


@pytest.fixture(scope="module")
def switched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("switched")
    text = TABLE.replace("{ plain(net); }", "{ get_net(net); }") + SWITCH
    units = compiled(folder, "old", TABLE), compiled(folder, "new", text)
    pair = Pair(
        SimpleNamespace(path="new.c", object="new.o", parents=["vmlinux"]),
        *units,
        folder / "none",
    )
    return Subject(None, Application([], {"new.c": TABLE}, {"new.c": text}), [pair], b"")


def test_a_new_function_in_a_slot_gives_up_what_old_code_never_took(switched):
    [finding] = ownership.check(with_original_names(switched))
    assert finding.code == "live_state_change"
    assert "opens keep, and releases give up" in finding.summary


def test_a_static_list_of_addresses_has_no_slot_compiled_in(switched):
    [block] = (finding for finding in switches.check(switched) if finding.severity == "block")
    assert "ops, and folds has its old value compiled in" in block.summary
