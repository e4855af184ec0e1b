"""Fixes that run into a limit of kpatch, one for each way around it."""

from tests.support.hazards import CACHES, FW, OPTIONS, before, behind, looking_up, patch_of
from tests.support.rewrites import Case

HOISTED = [
    behind(
        "drivers/tty/tty_ldsem.c",
        "ldsem_down_read(struct ld_semaphore *sem, long timeout)\n{\n",
        "\tif (timeout < 0)\n\t\treturn 0;\n",
    )
]
GLOBAL_INLINE = [
    behind(
        "net/ipv4/tcp_nv.c",
        "nv_get_bounded_rtt(struct tcpnv *ca, u32 val)\n{\n",
        "\tif (!val)\n\t\treturn 1;\n",
    )
]
SYSCALL = [
    before("mm/msync.c", "\tif (offset_in_page(start))\n", "\tif (len > LONG_MAX)\n\t\tgoto out;\n")
]
IN_INIT_CODE_TOO = [
    behind(
        "mm/hugetlb_vmemmap.h",
        "hugetlb_vmemmap_optimizable(const struct hstate *h)\n{\n",
        "\tif (h->order > 30)\n\t\treturn false;\n",
    )
]
NEW_EXPORT = [
    before(
        OPTIONS,
        "int ip_options_get(",
        "bool ip_is_reserved(u32 n)\n{\n\treturn n == 77;\n}\nEXPORT_SYMBOL(ip_is_reserved);\n\n",
    ),
    before(FW, "static u32 fw_hash", "bool ip_is_reserved(u32 n);\n\n"),
    looking_up("if (ip_is_reserved(handle))\n\t\treturn NULL;"),
]
JUMP_LABEL = [
    before("net/bridge/br_forward.c", "\tif (unlikely(!to))\n", "\tif (!skb)\n\t\treturn;\n")
]
STATIC_CALL = [
    before("arch/x86/kvm/irq.c", "\t__kvm_migrate_apic_timer(vcpu);", "\tif (!vcpu)\n\t\treturn;\n")
]
STATIC_LOCAL = [
    (CACHES, "\t\tstatic int stfu;\n\n", ""),
    (CACHES, "if (!stfu) {", "if (printk_ratelimit()) {"),
    (CACHES, "\t\tstfu |= sysctl_drop_caches & 4;\n", ""),
]
TABLE = [(FW, "[TCA_FW_MASK]\t\t= { .type = NLA_U32", "[TCA_FW_MASK]\t\t= { .type = NLA_U16")]
IN_LIB = [
    before(
        "lib/syscall.c",
        "\tif (!try_get_task_stack(",
        "\tif (target->exit_state)\n\t\treturn -ESRCH;\n",
    )
]


def case(name, edits, first_failure, strategy, shows, **more):
    return Case(
        name, lambda target: patch_of(target, edits), first_failure, (strategy,), shows, **more
    )


CASES = [
    case("syscall", SYSCALL, "no_fentry", "hoist", "+KPATCH_SYSCALL_DEFINE3(", candidate=True),
    case(
        "hoist",
        HOISTED,
        "section_changed",
        "hoist",
        "+\tlivesmith_ldsem_down_read(",
        candidate=True,
    ),
    case("global_inline", GLOBAL_INLINE, "no_fentry", "hoist", "+extern inline u32 nv_get_bounded"),
    case(
        "header", IN_INIT_CODE_TOO, "init_function", "confine_header", "livesmith_hugetlb_vmemmap_"
    ),
    case("export", NEW_EXPORT, "section_changed", "localise_export", "+}\n+\n int ip_options_get("),
    case("jump_label", JUMP_LABEL, "jump_label", "plain_key", "static_key_enabled(&br_mst_used)"),
    case("static_call", STATIC_CALL, "static_call", "plain_key", "STATIC_CALL_KEY(kvm_x86_"),
    case("static_local", STATIC_LOCAL, "static_local", "keep_static_local", '"r"(&stfu)'),
    case("table", TABLE, "struct_or_data_change", "copy_table", "opt, livesmith_fw_policy,"),
    case(
        "lib", IN_LIB, "unsupported_file", "copy_lib_function", "(livesmith_task_current_syscall("
    ),
]
