"""A toy driver that gcc can compile and run, to see what a restructured fix does."""

import subprocess

from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.layouts.old_layout import keep_layouts
from tests.support.toy import make_toy_target

HEADER, SOURCE, OTHER = "include/linux/box.h", "net/box.c", "net/other.c"
BASICS = """#ifndef BASICS
#define BASICS
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32, __le32;
typedef unsigned long long u64;
typedef unsigned long size_t;
typedef _Bool bool;
typedef struct { int counter; } atomic_t;
struct work_struct { void (*func)(struct work_struct *); };
struct mutex { long owner; };
typedef struct { int held; } spinlock_t;
#define NULL ((void *)0)
#define __rcu
#define BIT(n) (1UL << (n))
#define EXPORT_SYMBOL(f) extern typeof(f) f
#define __always_inline inline
#define READ_ONCE(x) (*(const volatile typeof(x) *)&(x))
#define WRITE_ONCE(x, v) do { *(volatile typeof(x) *)&(x) = (v); } while (0)
#define container_of(p, T, m) ((T *)((char *)(p) - __builtin_offsetof(T, m)))
#define try_cmpxchg(p, old, new) __atomic_compare_exchange_n(p, old, new, 0, 5, 5)
#define INIT_WORK(w, f) ((w)->func = (f))
#define mutex_init(m) ((m)->owner = 7)
#define spin_lock_init(l) ((l)->held = 9)
#define kmalloc __builtin_malloc
#define kfree __builtin_free
#define memset __builtin_memset
#define say(n) __builtin_printf("%lld ", (long long)(n))
#endif
"""


def toy(folder, header, source, other=""):
    top = "#include <linux/box.h>\n\n"
    files = {
        "include/linux/atomic.h": BASICS,
        HEADER: f"#include <linux/atomic.h>\n\n{header}",
        SOURCE: top + source,
        OTHER: top + other,
    }
    return make_toy_target(folder, files=files, compiled={"vmlinux": [SOURCE, OTHER]})


def fixed(target, *edits):
    """Each edit replaces a text wherever the toy's own files have it."""
    texts = {path: target.read(path) for path in (HEADER, SOURCE, OTHER)}
    for old, new in edits:
        assert any(old in text for text in texts.values()), old
        texts = {path: text.replace(old, new) for path, text in texts.items()}
    return PatchedTree(target, texts)


def kept(tree):
    work = Candidate(tree)
    keep_layouts(work)
    again = Candidate(work.tree)
    keep_layouts(again)
    assert not again.edits
    return work


def output(tree, folder, main):
    """What `main` says, where it follows the source."""
    texts = {path: tree.read(path) or "" for path in (*tree.target.compiled_files, *tree.texts)}
    texts[SOURCE] += f"\nint main(void)\n{{\n{main}\nreturn 0;\n}}\n"
    for path, text in texts.items():
        (folder / "build" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "build" / path).write_text(text)
    command = ["gcc", "-Werror", "-fno-strict-aliasing", "-Iinclude", SOURCE, OTHER]
    built = subprocess.run(command, cwd=folder / "build", capture_output=True, text=True)
    assert not built.returncode, built.stderr + texts[HEADER] + texts[SOURCE]
    return [int(word) for word in subprocess.check_output([folder / "build/a.out"]).split()]
