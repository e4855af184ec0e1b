"""The generated callbacks, compiled for this machine and run."""

import subprocess

import pytest

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.merge import merge
from livesmith_kernel.patch import parse
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate
from tests.support.toy import make_toy_target

A, B, OTHER = "net/a.c", "net/b.c", "net/other.c"
HEADERS = {
    "linux/livepatch.h": """
        #include <stdbool.h>
        #include <stdio.h>
        struct klp_object;
        extern int fail;
        #define container_of(...) 0
        #define __module_get(module) puts("get")
        #define module_put(module) puts("put")
    """,
    "kpatch-macros.h": """
        #define KPATCH_PRE_PATCH_CALLBACK(f) int (*load)(struct klp_object *) = f
        #define KPATCH_POST_UNPATCH_CALLBACK(f) void (*unload)(struct klp_object *) = f
    """,
    "main.c": """
        int fail;
        void livesmith_undo_if_replaced(void *obj) {}
        extern int (*load)(void *);
        extern void (*unload)(void *);
        int main(int count, char **words)
        {
            fail = count > 1;
            if (load(0))
                return 1;
            unload(0);
        }
    """,
}


@pytest.fixture
def work(tmp_path):
    files = {A: 'static char *own = "a";\n', B: 'static char *own = "b";\n', OTHER: "", "x.h": ""}
    compiled = {"net/one.ko": [A, B], "net/other.ko": [OTHER]}
    return Candidate(PatchedTree(make_toy_target(tmp_path, files=files, compiled=compiled), {}))


def a_round(work):
    callbacks.on(work, A, "pre_patch", "puts(own);", undo='puts("undo a");')
    callbacks.on(
        work, B, "pre_patch", "if (fail)\n\treturn -12;\nputs(own);", undo='puts("undo b");'
    )
    callbacks.hold(work, B)
    callbacks.hold(work, A)
    callbacks.dispatch(work)


def program(tree, folder):
    for path, text in {**HEADERS, **tree.texts}.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)
    subprocess.run(["gcc", "-Werror", "-I.", A, B, "main.c"], cwd=folder, check=True)

    def run(*arguments):
        done = subprocess.run([folder / "a.out", *arguments], capture_output=True, text=True)
        return done.returncode, done.stdout.splitlines()

    return run


def candidate(target, path, statements, undo):
    work = Candidate(PatchedTree(target, {}))
    callbacks.on(work, path, "pre_patch", statements, undo=undo)
    callbacks.hold(work, path)
    callbacks.dispatch(work)
    return work.tree.diff()


def test_two_candidates_share_the_callbacks_of_their_object(work, tmp_path):
    one = candidate(work.target, A, "puts(own);", 'puts("undo a");')
    two = candidate(work.target, B, "if (fail)\n\treturn -12;\nputs(own);", 'puts("undo b");')
    patch = callbacks.joined(merge({"one": one, "two": two}), work.target)
    run = program(PatchedTree.of(parse(patch), work.target), tmp_path)
    assert run() == (0, ["get", "get", "a", "b", "undo b", "undo a", "put", "put"])
    assert run("fail") == (1, ["get", "get", "a", "undo a", "put", "put"])


def test_two_candidates_with_callbacks_in_one_file_are_bundled(work, tmp_path):
    fixes = {
        "one": candidate(work.target, A, "puts(own);", 'puts("undo one");'),
        "two": candidate(work.target, A, 'if (fail)\n\treturn -12;\nputs("2");', 'puts("undo 2");'),
    }
    patch = callbacks.joined(merge(fixes), work.target, list(fixes.values()))
    tree = PatchedTree.of(parse(patch), work.target)
    run = program(tree.edited({B: "\n"}), tmp_path)
    assert run() == (0, ["get", "a", "2", "undo 2", "undo one", "put"])
    assert run("fail") == (1, ["get", "a", "undo one", "put"])


def test_shared_steps_that_two_candidates_need_in_opposite_orders_are_refused(work):
    def with_steps(*words):
        each = Candidate(PatchedTree(work.target, {}))
        for word in words:
            callbacks.on(each, A, "pre_patch", f'puts("{word}");')
        callbacks.dispatch(each)
        return each.tree.diff()

    fixes = {"one": with_steps("x", "y"), "two": with_steps("y", "x")}
    with pytest.raises(Refused, match="different orders"):
        callbacks.joined(merge(fixes), work.target, list(fixes.values()))


def test_candidates_for_different_objects_are_bundled_as_they_are(work):
    patch = merge({path: candidate(work.target, path, ";", ";") for path in (A, OTHER)})
    assert callbacks.joined(patch, work.target) == patch


@pytest.mark.parametrize("other_is_generated", [True, False])
def test_a_persons_own_callback_is_never_joined_with_another(work, other_is_generated):
    def own(path):
        return work.tree.edited({path: "KPATCH_PRE_PATCH_CALLBACK(mine);\n"}).diff()

    other = candidate(work.target, B, ";", ";") if other_is_generated else own(B)
    with pytest.raises(Refused, match=f"{A} .*kpatch takes one of each kind"):
        callbacks.joined(merge({"one": own(A), "two": other}), work.target)


def test_steps_are_undone_in_reverse_also_after_a_failure(work, tmp_path):
    a_round(work)
    run = program(work.tree, tmp_path)
    assert run() == (0, ["get", "a", "b", "undo b", "undo a", "put"])
    assert run("fail") == (1, ["get", "a", "undo a", "put"])


def test_a_second_round_changes_nothing_and_can_add_a_step(work):
    a_round(work)
    again = Candidate(work.tree)
    a_round(again)
    assert again.tree.texts == work.tree.texts

    callbacks.on(again, A, "post_patch", "puts(own);")
    callbacks.on(again, OTHER, "pre_patch", "puts(own);")
    callbacks.dispatch(again)
    counts = [again.read(path).count("_CALLBACK(") for path in (A, B, OTHER)]
    assert counts == [3, 0, 1]


def test_a_header_has_no_callbacks(work):
    with pytest.raises(Refused, match="exactly one object"):
        callbacks.on(work, "x.h", "pre_patch", ";")
