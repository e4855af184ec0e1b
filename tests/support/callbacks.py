"""Fixes to Debian's kernel that need callbacks."""

from tests.support.hazards import FW, behind, on_top

CONNTRACK = "net/netfilter/nf_conntrack_netlink.c"
SCTP = "net/netfilter/nf_conntrack_proto_sctp.c"

# The changes of CVE-2026-31407, without what else the next release did to these files.
POLICIES = [
    (
        CONNTRACK,
        "[CTA_EXPECT_NAT_DIR]\t= { .type = NLA_U32 }",
        "[CTA_EXPECT_NAT_DIR]\t= NLA_POLICY_MAX(NLA_BE32, IP_CT_DIR_REPLY)",
    ),
    (
        SCTP,
        "[CTA_PROTOINFO_SCTP_STATE]\t    = { .type = NLA_U8 }",
        "[CTA_PROTOINFO_SCTP_STATE]\t    = NLA_POLICY_MAX(NLA_U8,\n"
        "\t\t\t\t\t\t\t SCTP_CONNTRACK_HEARTBEAT_SENT)",
    ),
]

# One of each thing that is set up, switched or drained.
EVERYTHING = [
    on_top(
        """\
struct fw_note {
	struct list_head node;
	struct work_struct work;
	struct rcu_head rcu;
};

static struct kmem_cache *fw_notes __read_mostly;
static spinlock_t fw_lock;
static LIST_HEAD(fw_list);

static void fw_note_free(struct rcu_head *head)
{
	kmem_cache_free(fw_notes, container_of(head, struct fw_note, rcu));
}

static void fw_note_work(struct work_struct *work)
{
	struct fw_note *note = container_of(work, struct fw_note, work);

	msleep(20);
	spin_lock(&fw_lock);
	list_del_init(&note->node);
	spin_unlock(&fw_lock);
	call_rcu(&note->rcu, fw_note_free);
}

static int fw_event(struct notifier_block *block, unsigned long event, void *data)
{
	struct fw_note *note = kmem_cache_alloc(fw_notes, GFP_KERNEL);

	if (!note)
		return NOTIFY_DONE;
	spin_lock(&fw_lock);
	list_add(&note->node, &fw_list);
	spin_unlock(&fw_lock);
	INIT_WORK(&note->work, fw_note_work);
	schedule_work(&note->work);
	return NOTIFY_DONE;
}

static struct notifier_block fw_notifier = { .notifier_call = fw_event };

static void fw_put(struct tcf_proto *tp, void *filter)
{
	might_sleep();
}"""
    ),
    behind(FW, "\t.get\t\t=\tfw_get,\n", "\t.put\t\t=\tfw_put,\n"),
    (
        FW,
        "\treturn register_tcf_proto_ops(&cls_fw_ops);\n",
        """\
	int err;

	spin_lock_init(&fw_lock);
	fw_notes = KMEM_CACHE(fw_note, 0);
	if (!fw_notes)
		return -ENOMEM;
	err = register_netdevice_notifier(&fw_notifier);
	if (err)
		goto out_cache;
	err = register_tcf_proto_ops(&cls_fw_ops);
	if (err)
		goto out_notifier;
	return 0;

out_notifier:
	unregister_netdevice_notifier(&fw_notifier);
out_cache:
	kmem_cache_destroy(fw_notes);
	return err;
""",
    ),
    behind(
        FW,
        "\tunregister_tcf_proto_ops(&cls_fw_ops);\n",
        "\tunregister_netdevice_notifier(&fw_notifier);\n\trcu_barrier();\n"
        "\tkmem_cache_destroy(fw_notes);\n",
    ),
]
