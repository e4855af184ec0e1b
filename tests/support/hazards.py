"""Small patches to Debian's kernel that kpatch-build may accept, each beside a harmless double.

They are built and audited, and never loaded.
"""

from dataclasses import dataclass

from livesmith_kernel.patch import unified_diff

FW, DUMMY, IFB = "net/sched/cls_fw.c", "drivers/net/dummy.c", "drivers/net/ifb.c"
PROC, OPTIONS, VIRTIO = "net/core/net-procfs.c", "net/ipv4/ip_options.c", "drivers/net/virtio_net.c"
NETEM, DEVINET, INODE = "net/sched/sch_netem.c", "net/ipv4/devinet.c", "fs/inode.c"
KSM, CACHES = "mm/ksm.c", "fs/drop_caches.c"
CONNTRACK = "net/netfilter/nf_conntrack_netlink.c"
UNCORE = "arch/x86/events/intel/uncore_discovery.c"
USERCOPY, KERNFS, PIPE = "mm/usercopy.c", "fs/kernfs/file.c", "fs/pipe.c"
PROC_TREE, OOM, KVM = "fs/proc/generic.c", "mm/oom_kill.c", "arch/x86/kernel/kvm.c"


def patch_of(target, edits):
    """`edits` are (path, old, new), and each replaces the first `old`, or as many as it says."""
    after = {}
    for path, old, new, *count in edits:
        text = after.get(path) or target.read(path)
        assert old in text, (path, old)
        after[path] = text.replace(old, new, *count or [1])
    return "".join(unified_diff(path, target.read(path), text) for path, text in after.items())


def before(path, anchor, text):
    return path, anchor, text + anchor


def behind(path, anchor, text):
    return path, anchor, anchor + text


def on_top(text):
    return before(FW, "static u32 fw_hash", f"{text}\n\n")


def creating(text):
    return behind(FW, "\tf->tp = tp;\n", f"\t{text}\n")


def deleting(text):
    return before(FW, "\ttcf_exts_put_net(&f->exts);\n\tkfree(f);", f"\t{text}\n")


def dumping(text):
    return behind(FW, "\tt->tcm_handle = f->id;\n", f"\t{text}\n")


def looking_up(text):
    return before(FW, "\tf = rtnl_dereference(head->ht[fw_hash(handle)]);\n", f"\t{text}\n")


CHECK = looking_up("if (handle == 77)\n\t\treturn NULL;")
KPATCH = on_top('#include "kpatch-macros.h"')
SHADOW = (
    on_top('#include <linux/livepatch.h>\n#include "kpatch-macros.h"'),
    creating("klp_shadow_alloc(f, 7, 4, GFP_KERNEL, NULL, NULL);"),
    deleting("klp_shadow_free(f, 7, NULL);"),
)
SWEEP = on_top(
    "static void sweep(patch_object *object)\n{\n\tklp_shadow_free_all(7, NULL);\n}\n"
    "KPATCH_POST_UNPATCH_CALLBACK(sweep);"
)
PUT = deleting("dev_put(f->tp->chain->block->net->loopback_dev);")
PROBE = "\tdev->netdev_ops = &virtnet_netdev;\n"
TAILROOM = behind(DUMMY, "\tdev->min_mtu = 0;\n", "\tdev->needed_tailroom = 64;\n")
PEER, PUT_PEER = "net/ipv4/inetpeer.c", "\tif (refcount_dec_and_test(&p->refcnt))\n"
CLEARED = before(PEER, "\t\t\tp->daddr = *daddr;\n", "\t\t\tp->rcu.func = NULL;\n")
BOTH_LOCKS = "\tspin_lock(&inode_hash_lock);\n\tspin_lock(&inode->i_lock);\n"
OTHER_KEY = USERCOPY, "unlikely(&bypass_usercopy_checks)", "unlikely(&init_on_free)"
LARGER_BUFFER = KERNFS, "atomic_write_len ?: PAGE_SIZE", "atomic_write_len ?: 2 * PAGE_SIZE"
SMALLER_REFUND = PIPE, "pipe->nr_accounted, 0);", "pipe->nr_accounted - 1, 0);"
NAMING = on_top(
    "struct named { const char *name; };\n"
    'static noinline void name_it(struct named *it) { it->name = "plain"; }'
)
FRAGMENT = "void ip_options_fragment(struct sk_buff *skb)\n{\n"


def on_carrier(text):
    return before(DUMMY, "\tif (new_carrier)\n", f"\t{text}\n")


def at_uninit(text):
    return before(DUMMY, "\tfree_percpu(dev->lstats);", f"\t{text}\n\t")


@dataclass(frozen=True)
class Hazard:
    harmful: list
    code: str
    evidence: str  # a part of what the finding cites
    harmless: list | None
    caveat: str | None = None  # the one check that remarks on the harmless double


HAZARDS = {
    "a struct shrinks through a macro": Hazard(
        [(FW, "HTSIZE 256", "HTSIZE 128")],
        "struct_abi_change",
        "before: ht (struct fw_filter *[256]) at byte 8",
        [
            on_top("struct fw_range {\n\tu32 low, high;\n};"),
            looking_up("{ struct fw_range r = { 70, 77 };\n\tif (handle == r.high) return NULL; }"),
        ],
    ),
    "a bit-field goes into padding": Hazard(
        [
            behind(FW, "\tu32\t\t\tmask;\n", "\tu32\t\t\tsealed:1;\n"),
            looking_up("if (head->sealed)\n\t\treturn NULL;"),
        ],
        "struct_abi_change",
        "after: sealed (u32) at byte 4, bit 0, 1 wide",
        [(FW, "\tint\t\t\tifindex;", "\tint\t\t\tindev;"), (FW, "->ifindex", "->indev", -1), CHECK],
        "layouts",
    ),
    "an enumerator gets another value": Hazard(
        [before(NETEM, "\t\tCLG_4_STATES,\n", "\t\tCLG_NEW,\n")],
        "struct_abi_change",
        "CLG_4_STATES is 1 before, and 2 after",
        [
            behind(NETEM, "\t\tCLG_GILB_ELL,\n", "\t\tCLG_NEW,\n"),
            before(NETEM, "\tcase CLG_GILB_ELL:\n", "\tcase CLG_NEW:\n\t\treturn true;\n"),
        ],
    ),
    "KPATCH_IGNORE_FUNCTION drops a hunk": Hazard(
        [
            KPATCH,
            CHECK,
            dumping("t->tcm_info = 0;"),
            before(FW, "static int fw_init(", "KPATCH_IGNORE_FUNCTION(fw_get)\n"),
        ],
        "fix_not_in_module",
        "the code of fw_get in .text.fw_get differs",
        [KPATCH, CHECK, before(FW, "static void __fw_del", "KPATCH_IGNORE_FUNCTION(fw_init)\n")],
    ),
    "a parameter is added": Hazard(
        [
            before(OPTIONS, "int ip_options_get(", "static int lax;\nmodule_param(lax, int, 0);\n"),
            before(OPTIONS, "\tkfree(*optp);\n", "\tif (!lax)\n\t\topt->opt.ts = 0;\n"),
        ],
        "fix_not_in_module",
        "__param_lax is in __param of only one build",
        [on_top("static int lookups;"), looking_up("if (++lookups == 77)\n\t\treturn NULL;")],
        "data",
    ),
    "a constant table keeps a user": Hazard(
        [
            (DEVINET, ".len = IFNAMSIZ - 1 },", ".len = IFNAMSIZ - 2 },"),
            (
                DEVINET,
                "extack);\n\tif (err < 0)\n\t\tgoto errout;",
                "extack);\n\tif (err)\n\t\tgoto errout;",
            ),
        ],
        "struct_or_data_change",
        "refers to it, and is outside the module",
        [
            (FW, "[TCA_FW_MASK]\t\t= { .type = NLA_U32", "[TCA_FW_MASK]\t\t= { .type = NLA_U16"),
            before(
                FW,
                "\tif (f) {\n\t\tstruct fw_filter *pfp",
                "\tif (handle == 77)\n\t\treturn -EINVAL;\n",
            ),
        ],
    ),
    "a probe function sets a device up": Hazard(
        [behind(VIRTIO, PROBE, "\tdev->needed_tailroom = 64;\n")],
        "already_ran",
        "virtnet_probe is .probe of virtio_net_driver",
        [behind(VIRTIO, PROBE, "\tif (max_queue_pairs > 4096)\n\t\treturn -EINVAL;\n")],
        "setup_code",
    ),
    "a namespace's init sets it up": Hazard(
        [
            behind(
                PROC, "dev_mc_net_init(struct net *net)\n{\n", "\tnet->core.sysctl_somaxconn = 9;\n"
            )
        ],
        "already_ran",
        "dev_mc_net_init is .init of dev_mc_net_ops",
        [TAILROOM],
        "setup_code",
    ),
    "only init code calls the function": Hazard(
        [
            (
                UNCORE,
                "\tif (has_generic_discovery_table())\n",
                "\tif (!has_generic_discovery_table())\n",
            )
        ],
        "already_ran",
        "is called by intel_uncore_init; intel_uncore_init is __init",
        [CHECK],
    ),
    "a put is added with its get": Hazard(
        [creating("dev_hold(net->loopback_dev);"), PUT],
        "live_state_change",
        "dev_put() on struct net_device",
        [dumping("dev_hold(net->loopback_dev);\n\tdev_put(net->loopback_dev);"), PUT],
    ),
    "a field comes to own a reference": Hazard(
        [on_carrier("put_net(dev->nd_net.net);\n\tdev->nd_net.net = get_net(&init_net);")],
        "live_state_change",
        "put_net() on struct net",
        [on_carrier("get_net(dev->nd_net.net);\n\tcond_resched();\n\tput_net(dev->nd_net.net);")],
    ),
    "a stored value changes its meaning": Hazard(
        [
            (FW, "head->mask = mask;", "head->mask = ~mask;"),
            (FW, "&= head->mask;", "&= ~head->mask;"),
        ],
        "live_state_change",
        "in fw_classify, only new code uses it",
        [
            (FW, "head->mask = mask;", "WRITE_ONCE(head->mask, mask);"),
            (FW, "&= head->mask;", "&= READ_ONCE(head->mask);"),
            CHECK,
        ],
    ),
    "a cookie becomes a pointer": Hazard(
        [
            (CONNTRACK, "= ctnetlink_exp_id(exp)", "= (unsigned long)exp", -1),
            (CONNTRACK, "ctnetlink_exp_id(exp) != last_id", "exp != (void *)last_id", -1),
        ],
        "live_state_change",
        "only old code uses it as at",
        [
            (
                CONNTRACK,
                "ctnetlink_exp_id(exp) != last_id",
                "!exp->master || ctnetlink_exp_id(exp) != last_id",
                -1,
            )
        ],
    ),
    "new code relies on a flag that only it sets": Hazard(
        [
            behind(DUMMY, "\tnetdev_lockdep_set_classes(dev);\n", "\tset_bit(30, &dev->state);\n"),
            at_uninit("if (test_bit(30, &dev->state))"),
        ],
        "live_state_change",
        "in dummy_dev_init, set_bit()",
        [at_uninit("if (!test_bit(__LINK_STATE_START, &dev->state))")],
    ),
    "new code tests a field that old code left uninitialised": Hazard(
        [CLEARED, before(PEER, PUT_PEER, "\tif (p->rcu.func)\n\t\treturn;\n")],
        "live_state_change",
        "in inet_getpeer, a store",
        [CLEARED, before(PEER, PUT_PEER, "\tWARN_ON_ONCE(p->n_redirects == 77);\n")],
        caveat="setup_code",
    ),
    "a hash function changes": Hazard(
        [(FW, "(handle >> 16)", "(handle >> 17)")],
        "live_state_change",
        "both compute otherwise at",
        [before(FW, "\thandle ^= (handle >> 16);", "\tWARN_ON_ONCE(handle == 77);\n")],
    ),
    "a size and its filling change together": Hazard(
        [(IFB, "real_num_rx_queues", "num_rx_queues", -1)],
        "live_state_change",
        "both are in ifb_ethtool_ops",
        [(IFB, "\tcase ETH_SS_STATS:\n", "\tcase ETH_SS_STATS:\n\t\tcond_resched();\n", -1)],
    ),
    "another lock guards the data": Hazard(
        [
            (
                FW,
                "\trtnl_lock();\n",
                "\t{ struct tcf_chain *c = f->tp->chain;\n\tmutex_lock(&c->filter_chain_lock);\n",
            ),
            (FW, "\trtnl_unlock();\n", "\tmutex_unlock(&c->filter_chain_lock); }\n"),
        ],
        "live_state_change",
        "rtnl_lock() on rtnl_lock",
        [dumping("spin_lock(&tp->lock);\n\tt->tcm_info = tp->prio;\n\tspin_unlock(&tp->lock);")],
    ),
    "two locks change places": Hazard(
        [(INODE, BOTH_LOCKS, "".join(reversed(BOTH_LOCKS.splitlines(keepends=True))))],
        "live_state_change",
        "spin_lock() on inode_hash_lock",
        [behind(INODE, BOTH_LOCKS, "\tWARN_ON_ONCE(!hlist_unhashed(&inode->i_hash));\n")],
    ),
    "a table of the module is handed on inside a variable on the stack": Hazard(
        [
            on_top("#include <linux/splice.h>\nstatic const struct pipe_buf_operations own = {0};"),
            looking_up(
                "{ struct splice_pipe_desc d = { .ops = &own }; splice_to_pipe(tp->data, &d); }"
            ),
        ],
        "pointer_into_module",
        "inside a variable on the stack",
        None,
    ),
    "an RCU callback is in the module": Hazard(
        [
            on_top("static void gone(struct rcu_head *h) { kfree((char *)h - 2056); }"),
            (FW, "kfree_rcu(head, rcu);", "call_rcu(&head->rcu, gone);"),
        ],
        "pointer_into_module",
        "is passed to call_rcu",
        [
            on_top("#include <linux/sort.h>"),
            on_top(
                "static int order(const void *a, const void *b) { return *(u8 *)a - *(u8 *)b; }"
            ),
            looking_up("sort(&handle, 4, 1, order, NULL);"),
        ],
    ),
    "a work item is in the module": Hazard(
        [
            on_top("static void later(struct work_struct *work) { cond_resched(); }"),
            creating("INIT_WORK(&f->rwork.work, later);"),
        ],
        "pointer_into_module",
        "is stored in struct fw_filter.rwork.work.func",
        [creating("INIT_WORK(&f->rwork.work, fw_delete_filter_work);")],
        "setup_code",
    ),
    "a notifier is in the module": Hazard(
        [
            on_top("#include <linux/panic_notifier.h>\nstatic struct notifier_block listener;"),
            looking_up("atomic_notifier_chain_register(&panic_notifier_list, &listener);"),
        ],
        "pointer_into_module",
        "is passed to atomic_notifier_chain_register",
        [
            on_top("static DEFINE_MUTEX(gate);"),
            dumping("mutex_lock(&gate);\n\tmutex_unlock(&gate);"),
        ],
        "data",
    ),
    "an ops table is in the module": Hazard(
        [(DUMMY, "\t.ndo_validate_addr\t= eth_validate_addr,\n", ""), TAILROOM],
        "pointer_into_module",
        "is stored in struct net_device.netdev_ops",
        [
            on_top("static const u32 reserved[] = { 77, 79, 83 };"),
            looking_up("if (handle == reserved[handle % 3])\n\t\treturn NULL;"),
        ],
    ),
    "a string of the module is kept": Hazard(
        [on_carrier('dev->dev.init_name = "carrier changed";')],
        "pointer_into_module",
        "is stored in struct net_device.dev.init_name",
        [
            before(DUMMY, "\tif (tb[IFLA_ADDRESS]) {\n", '\tNL_SET_ERR_MSG(extack, "a remark");\n'),
            on_carrier('netdev_info(dev, "%s\\n", new_carrier ? "on" : "off");'),
        ],
    ),
    "a helper leaves a string where its caller says": Hazard(
        [NAMING, looking_up("name_it(tp->data);")],
        "pointer_into_module",
        "is stored in struct named.name",
        [NAMING, looking_up('{ struct named own; name_it(&own); pr_info("%s\\n", own.name); }')],
    ),
    "a static variable starts again": Hazard(
        [(KSM, "ksm_max_page_sharing", "ksm_sharing_limit", -1)],
        "static_local",
        "the original mm/ksm.o has ksm_max_page_sharing",
        [(CACHES, "if (!stfu) {", "if (!stfu && printk_ratelimit()) {")],
    ),
    "a shadow variable outlives the module": Hazard(
        [*SHADOW], "shadow_leak", "klp_shadow_alloc() with id 7", [*SHADOW, SWEEP], "run_time"
    ),
    "an exported function changes its type": Hazard(
        [
            (
                INODE,
                "inode, unsigned long hashval)\n{\n\tstruct hlist_head *b",
                "inode, u64 hashval)\n{\n\tstruct hlist_head *b",
            ),
            before(
                INODE,
                "#include <linux/export.h>\n",
                "#define __insert_inode_hash declared_elsewhere\n",
            ),
            before(INODE, "/*\n * Inode locking rules", "#undef __insert_inode_hash\n"),
            CHECK,
        ],
        "symbol_crc_change",
        "__insert_inode_hash: 0x",
        [
            before(
                OPTIONS,
                "#include <net/sock.h>\n",
                "#include <linux/blkdev.h>\n#include <net/tcp.h>\n",
            ),
            CHECK,
        ],
        "symbol_crcs",
    ),
    "a kernel thread never leaves the function": Hazard(
        [(KSM, "set_user_nice(current, 5);", "set_user_nice(current, 6);")],
        "thread_loop",
        "ksm_scan_thread calls kthread_should_stop()",
        [
            (
                KSM,
                "\tksm_thread_sleep_millisecs = msecs;",
                "\tksm_thread_sleep_millisecs = msecs ?: 1;",
            )
        ],
    ),
    "a thread waits for work in its own body": Hazard(
        [(OOM, "\t\tif (tsk)\n\t\t\toom_reap", "\t\tif (tsk && tsk->pid > 1)\n\t\t\toom_reap")],
        "thread_loop",
        "oom_reaper loops, and never returns",
        [(OOM, "&mm->flags)) {\n\t\tput_task", "&mm->flags) || tsk->pid == 1) {\n\t\tput_task")],
        "run_time",
    ),
    "only a jump label changes": Hazard(
        [OTHER_KEY, CHECK],
        "fix_not_in_module",
        "the entries of __check_object_size in __jump_table differ",
        [OTHER_KEY, (USERCOPY, "\tif (!n)\n\t\treturn;", "\tif (n < 2)\n\t\treturn;")],
    ),
    "a function is no longer to be traced": Hazard(
        [(OPTIONS, FRAGMENT, f"notrace {FRAGMENT}")],
        "fix_not_in_module",
        "only the original has ip_options_fragment in __mcount_loc",
        [(OPTIONS, FRAGMENT, f"noinline {FRAGMENT}\tWARN_ON_ONCE(!skb->len);\n")],
    ),
    "a buffer grows at both ends": Hazard(
        [LARGER_BUFFER, (KERNFS, "size_t, len, PAGE_SIZE)", "size_t, len, 2 * PAGE_SIZE)")],
        "live_state_change",
        "in kernfs_fop_open, kmalloc()",
        [LARGER_BUFFER],
        "setup_code",
    ),
    "a charge and its refund change together": Hazard(
        [(PIPE, "(user, 0, pipe_bufs);", "(user, 0, pipe_bufs - 1);"), SMALLER_REFUND],
        "live_state_change",
        "in free_pipe_info, account_pipe_buffers()",
        [SMALLER_REFUND],
    ),
    "a tree gets another order": Hazard(
        [
            (
                PROC_TREE,
                "(len < de->namelen)\n\t\treturn -1;",
                "(len < de->namelen)\n\t\treturn 1;",
            ),
            (
                PROC_TREE,
                "(len > de->namelen)\n\t\treturn 1;",
                "(len > de->namelen)\n\t\treturn -1;",
            ),
        ],
        "live_state_change",
        "rb_link_node()",
        [before(PROC_TREE, "\tif (len < de->namelen)\n", "\tWARN_ON_ONCE(!len);\n")],
    ),
    "only a CPU that comes up runs the function": Hazard(
        [(KVM, "(slow_virt_to_phys(st) | KVM_MSR_ENABLED)", "(__pa(st) | KVM_MSR_ENABLED)")],
        "already_ran",
        "kvm_register_steal_time is called by kvm_guest_cpu_init",
        [(KVM, "while ((version & 1) ||", "while ((version & 3) ||")],
    ),
}
