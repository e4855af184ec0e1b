"""Just enough of a kernel to compile a rewritten fix as a program, and to run it."""

import subprocess

from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state import callbacks
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.fields.placement import move_fields
from tests.support.toy import make_toy_target

KERNEL = """\
#pragma once
typedef unsigned long size_t;
typedef unsigned gfp_t;
typedef _Bool bool;
enum { false, true, ENOMEM = 12 };
enum { __GFP_RECLAIM = 1, GFP_ATOMIC = 3, GFP_NOIO = 5, GFP_KERNEL = 13, __GFP_NOFAIL = 16 };
#define NULL ((void *)0)
#define __rcu
#define unlikely(x) (x)
#define __maybe_unused __attribute__((unused))
#define static_assert(x) _Static_assert(x, #x)
#define offsetof __builtin_offsetof
#define offsetofend(t, m) (offsetof(t, m) + sizeof(((t *)0)->m))
#define container_of(p, t, m) ((t *)((char *)(p) - offsetof(t, m)))
#define hash_ptr(p, bits) ((size_t)(p) / 16 % (1 << bits))
void *kmalloc(size_t size, gfp_t flags), *kzalloc(size_t size, gfp_t flags);
void *memcpy(void *to, const void *from, size_t size);
void kfree(const void *p);
#define kvfree kfree
struct mutex { int held; };
void mutex_init(struct mutex *m), mutex_lock(struct mutex *m), mutex_unlock(struct mutex *m);
typedef struct { int held; } spinlock_t;
void spin_lock_init(spinlock_t *l), spin_lock(spinlock_t *l), spin_unlock(spinlock_t *l);
void might_sleep(void);
struct list_head { struct list_head *next, *prev; };
void INIT_LIST_HEAD(struct list_head *l), list_add(struct list_head *l, struct list_head *head);
struct rcu_head { struct rcu_head *next; void (*func)(struct rcu_head *); };
typedef void (*rcu_callback_t)(struct rcu_head *);
void call_rcu(struct rcu_head *head, rcu_callback_t func), rcu_barrier(void);
struct klp_patch { struct kobject { struct kobject *parent; } kobj; void *mod; };
struct klp_object { struct kobject kobj; };
void __module_get(void *mod), module_put(void *mod);
void klp_shadow_free_all(unsigned long id, void (*destruct)(void *, void *));
"""
# The same address is always handed out again first, as a slab does.
RUNTIME = """
#include <linux/kernel.h>
void *memset(void *, int, size_t), exit(int);
int printf(const char *, ...);
#define expect(x) if (!(x)) { printf("not so: %s\\n", #x); exit(1); }
static _Alignas(16) char heap[64][256], taken[64];
static int starved, blocks, atomic;
void *kmalloc(size_t size, gfp_t flags) {
    int i = 0;
    expect(!(atomic && flags & __GFP_RECLAIM));
    if (starved && !(flags & __GFP_NOFAIL)) return NULL;
    while (taken[i]) i++;
    taken[i] = 1, blocks++;
    return memset(heap[i], 0x5a, 256);
}
void *kzalloc(size_t size, gfp_t flags) {
    void *p = kmalloc(size, flags);
    return p ? memset(p, 0, 256) : p;
}
void kfree(const void *p) { taken[((char *)p - heap[0]) / 256] = 0, blocks--; }
void mutex_init(struct mutex *m) { m->held = 0; }
void mutex_lock(struct mutex *m) { expect(!m->held++); }
void mutex_unlock(struct mutex *m) { expect(!--m->held); }
void spin_lock(spinlock_t *l) { atomic++; }
void spin_unlock(spinlock_t *l) { atomic--; }
void might_sleep(void) { expect(!atomic); }
void INIT_LIST_HEAD(struct list_head *l) { l->next = l->prev = l; }
void list_add(struct list_head *l, struct list_head *head) {
    l->next = head->next, l->prev = head, head->next->prev = l, head->next = l;
}
static struct rcu_head *pending;
void call_rcu(struct rcu_head *h, rcu_callback_t f) { h->func = f, h->next = pending, pending = h; }
void rcu_barrier(void) { for (struct rcu_head *h; (h = pending); h->func(h)) pending = h->next; }
void __module_get(void *mod) {}
void module_put(void *mod) {}
static struct { void *obj, *data; size_t id; } shadows[64];
void *klp_shadow_get(void *obj, size_t id) {
    for (int i = 0; i < 64; i++)
        if (shadows[i].id == id && shadows[i].obj == obj) return shadows[i].data;
    return NULL;
}
void *klp_shadow_get_or_alloc(void *obj, size_t id, size_t size, gfp_t flags,
                              int (*construct)(void *, void *, void *), void *unused) {
    void *data = klp_shadow_get(obj, id);
    int i = 0;
    if (data || !(data = kzalloc(size, flags))) return data;
    if (construct) construct(obj, data, unused);
    while (shadows[i].id) i++;
    shadows[i].obj = obj, shadows[i].id = id;
    return shadows[i].data = data;
}
void klp_shadow_free(void *obj, size_t id, void (*destruct)(void *, void *)) {
    for (int i = 0; i < 64; i++)
        if (shadows[i].id == id && shadows[i].obj == obj) kfree(shadows[i].data), shadows[i].id = 0;
}
void klp_shadow_free_all(size_t id, void (*destruct)(void *, void *)) {
    for (int i = 0; i < 64; i++) klp_shadow_free(shadows[i].obj, id, destruct);
}
static int users;
const unsigned long livesmith_own_id = 1;
void livesmith_undo_if_replaced(struct klp_object *obj) {}
int livesmith_share_with_successor(const void *thing, unsigned long use, size_t size)
{ return !++users; }
bool livesmith_is_last_sharer(const void *thing) { return users == 1; }
void livesmith_end_sharing(const void *thing) { users--; }
static struct klp_patch patch;
static struct klp_object object = { { &patch.kobj } };
#define load() expect(!livesmith_pre_patch_all(&object))
#define unload() livesmith_post_unpatch_all(&object)
"""
SOURCE = "net/thing.c"
_EMPTY = ("gfp", "slab", "hash", "livepatch")
_MACROS = "#define KPATCH_PRE_PATCH_CALLBACK(f)\n#define KPATCH_POST_UNPATCH_CALLBACK(f)\n"


def declared(work):
    return Correspondence(tuple(work.mappings), superseded=frozenset(work.superseded))


def fix_of(folder, marked):
    """`marked` is a source file, in which a `+` or `-` starts each line of only one version."""
    lines = ["#include <linux/kernel.h>", "", *marked.splitlines()]
    old, new = (
        "".join(f"{line.removeprefix(own)}\n" for line in lines if not line.startswith(other))
        for own, other in ("-+", "+-")
    )
    files = {f"include/linux/{name}.h": "" for name in _EMPTY}
    files |= {SOURCE: old, "include/linux/kernel.h": KERNEL, "net/kpatch-macros.h": _MACROS}
    target = make_toy_target(folder, files=files, compiled={"vmlinux": [SOURCE]})
    return PatchedTree(target, {SOURCE: new})


def restructured(folder, marked):
    work = Candidate(fix_of(folder, marked))
    move_fields(work)
    callbacks.dispatch(work)
    return work


def run(work, folder, main):
    """With `load()`, `unload()`, `expect()`, the count of `blocks`, and the switch `starved`."""
    for path, text in work.tree.texts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    (folder / "main.c").write_text(f'#include "{SOURCE}"\n{RUNTIME}int main(void) {{{main}}}\n')
    tree = work.target.tree
    folders = [f"-I{where}" for where in ("include", tree / "include", tree / "net")]
    flags = ["-Wall", "-Werror", "-Wno-unused-function", "-Wno-unused-variable", "-fno-builtin"]
    for command in (["gcc", *flags, *folders, "main.c"], ["./a.out"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
