"""A small tree with real declarations, for fixes that are written for another API."""

from livesmith_contracts.advice import RewritePlan
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.context import RewriteContext
from tests.support.toy import make_toy_target

SOURCE = "net/widget.c"
HEADER = """\
#include <linux/base.h>

struct port {
	int index;
};

struct queue {
	int depth;
};

struct widget {
	int w_id;
	int w_len;
	int w_max_len;
	int w_rx_count;
	struct port *w_port;
	struct queue w_queue;
	char w_name[16];
	char *w_label;
#define w_depth w_queue.depth
	union {
		int w_cookie;
		HASH_FIELDS;
	};
};

struct hidden;
typedef unsigned short __u16;
static enum widget_mode { WIDGET_OFF } widget_mode = WIDGET_OFF;

int widget_check(struct widget *w, int len);
int widget_parse(struct widget *w, struct netlink_ext_ack *extack);
int widget_scale(struct widget *w, int factor);
int widget_send(struct widget *w, bool locked);
int widget_move(struct widget *w, int from, int to);
int widget_bind(struct port *port, struct widget *w);
int widget_fill(int len, struct widget *w);
int widget_wake(struct widget *w, int why);
int port_ready(struct port *port);
int queue_ready(struct queue *queue);
int sock_ready(struct sock *sk);
void widget_hold(struct widget *w);
void widget_unlock(struct widget *w);
struct hidden *widget_hidden(struct widget *w);
#define widget_trace(w) widget_check(w, 0)
#define WIDGET_STAT(name) widget_stat_##name
"""
BASE = """\
#define NULL ((void *)0)
#define EINVAL 22
#define GFP_KERNEL 1
#define MAX_ORDER 11
#define MAX_ORDER_NR_PAGES (1 << (MAX_ORDER - 1))
#define SOME_REASON(name) int name = 0
#define HASH_FIELDS int w_hash; int w_salt
#define IS_ENABLED(option) option
#define __must_be_array(a) \\
	(sizeof(struct { int : -__builtin_types_compatible_p(typeof(a), typeof(&(a)[0])); }))
enum { false, true };
enum skb_drop_reason { SKB_DROP_REASON_NOT_SPECIFIED = 1 };
typedef _Bool bool;
typedef unsigned int u32;
typedef unsigned long u64;
typedef unsigned long size_t;
typedef unsigned int gfp_t;
struct vfsmount;
struct netlink_ext_ack;
struct sock {
	int state;
};
struct socket {
	struct sock *sk;
};
struct user_namespace;
struct task_struct;
extern struct user_namespace init_user_ns;
struct user_namespace *mnt_user_ns(const struct vfsmount *mnt);
int may_write(struct user_namespace *mnt_userns);
void *kzalloc(size_t size, gfp_t flags);
int del_timer_sync(void *timer);
int strscpy(char *to, const char *from, size_t size);
int kthread_stop(struct task_struct *k);
void put_task_struct(struct task_struct *k);
void drop(enum skb_drop_reason reason);
int log_it(const char *format, ...);
"""
CODE = """\
#include <linux/widget.h>
#ifdef CONFIG_WIDGET_DEBUG
#include <linux/debug.h>
#endif

/* Takes a request. */
int widget_take(struct widget *w, struct socket *sock, int len, struct netlink_ext_ack *extack,
		struct user_namespace *mnt_userns, struct task_struct *context)
{
	widget_check(w, len);
	widget_move(w,
		1,
		2);
	/* here */
	return 0;
}

int widget_other(struct widget *gizmo)
{
	widget_scale(gizmo, 4);
	widget_send(gizmo, true);
	widget_wake(gizmo, 1);
	widget_bind(gizmo->w_port, gizmo);
	port_ready(gizmo->w_port);
	/* there */
	return 0;
}

static int widget_late(struct widget *other)
{
	widget_scale(other, 4);
	widget_send(other, true);
	widget_wake(other, 2);
	widget_bind(other->w_port, other);
	return port_ready(other->w_port);
}
"""
FILES = {
    SOURCE: CODE,
    "net/user.c": "#include <linux/bits.h>\n#include <linux/one.h>\n#include <linux/two.h>\n"
    "int user(void)\n{\n\treturn bit_weight(1);\n}\n",
    "net/private.h": "int widget_private(void);\n",
    "net/Kconfig": "config RETPOLINE\n\tbool\nconfig RETHUNK\n\tbool\nconfig WIDGET_DEBUG\n\tbool\n"
    "config WIDGET_STATS\n\tbool\nconfig WIDGET_ELSEWHERE\n\tbool\n",
    ".config": "CONFIG_RETPOLINE=y\nCONFIG_WIDGET_STATS=y\n# CONFIG_RETHUNK is not set\n",
    "include/linux/widget.h": HEADER,
    "include/linux/base.h": BASE,
    "include/linux/debug.h": "int widget_dump(void);\n",
    "include/linux/gcd.h": "int gcd(int a, int b);\n",
    "include/linux/hidden.h": "struct hidden {\n\tint secret;\n};\n",
    "include/linux/bits.h": "#include <linux/bits_inner.h>\n",
    "include/linux/bits_inner.h": "#ifndef BITS\n#error do not include this directly\n#endif\n"
    "int bit_weight(int word);\n",
    "include/linux/one.h": "#define ROUND(x) (x)\n",
    "include/linux/two.h": "#define ROUND(x) ((x) + 1)\n",
    "arch/x86/include/asm/unaligned.h": "int get_unaligned(void *at);\n",
}


def make_widgets(cache):
    return make_toy_target(cache, files=FILES, compiled={"vmlinux": [SOURCE, "net/user.c"]})


def adding(here, there=None, top=""):
    """A fix that adds these lines to widget_take() and widget_other(), and above all else."""
    text = CODE
    for mark, lines in (("\t/* here */\n", here), ("\t/* there */\n", there)):
        indented = (line if line[0] == "#" else f"\t{line}" for line in (lines or "").splitlines())
        text = text.replace(mark, "".join(f"{line}\n" for line in indented) + mark)
    return unified_diff(SOURCE, CODE, top + text)


def added(patch):
    lines = (line for line in patch.splitlines() if line[0] == "+" and line[:3] != "+++")
    return "\n".join(line[1:].strip() for line in lines if line[1:].strip())


def task_for(target, patch, strategy, *, remembered=(), source="rule", original="", **more):
    plan = RewritePlan(
        attempt_index=2,
        source=source,
        input_failure="",
        target_change_id=None,
        strategy=strategy,
        reason="",
        semantic_must_keep=("all",),
        substitutions=remembered,
    )
    return RewriteContext(
        PatchedTree.of(parse(patch), target), plan, original=parse(original or patch), **more
    )
