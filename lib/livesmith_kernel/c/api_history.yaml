# Changes of the kernel's API that keep meaning. `upstream` is the newer form, and $1, $2… are
# arguments. An entry is used only where the target lacks that form and has every name of the
# other. Of several for one name, the first that holds is taken.
#
#   declared   for a name, text that its declaration in the target must contain.
#   statement  true if it holds only where the call is a whole statement.
#   type       what the target's variable must be, or the struct that a field is in.

helpers:
  # Allocation.
  - {upstream: "kmalloc_obj($1)", target: "kmalloc(sizeof($1), GFP_KERNEL)"}
  - {upstream: "kmalloc_obj($1, $2)", target: "kmalloc(sizeof($1), $2)"}
  - {upstream: "kzalloc_obj($1)", target: "kzalloc(sizeof($1), GFP_KERNEL)"}
  - {upstream: "kzalloc_obj($1, $2)", target: "kzalloc(sizeof($1), $2)"}
  - {upstream: "kvmalloc_obj($1)", target: "kvmalloc(sizeof($1), GFP_KERNEL)"}
  - {upstream: "kvmalloc_obj($1, $2)", target: "kvmalloc(sizeof($1), $2)"}
  - {upstream: "kvzalloc_obj($1)", target: "kvzalloc(sizeof($1), GFP_KERNEL)"}
  - {upstream: "kvzalloc_obj($1, $2)", target: "kvzalloc(sizeof($1), $2)"}
  - {upstream: "kmalloc_objs($1, $2)", target: "kmalloc_array($2, sizeof($1), GFP_KERNEL)"}
  - {upstream: "kmalloc_objs($1, $2, $3)", target: "kmalloc_array($2, sizeof($1), $3)"}
  - {upstream: "kzalloc_objs($1, $2)", target: "kcalloc($2, sizeof($1), GFP_KERNEL)"}
  - {upstream: "kzalloc_objs($1, $2, $3)", target: "kcalloc($2, sizeof($1), $3)"}
  - {upstream: "kvmalloc_objs($1, $2)", target: "kvmalloc_array($2, sizeof($1), GFP_KERNEL)"}
  - {upstream: "kvmalloc_objs($1, $2, $3)", target: "kvmalloc_array($2, sizeof($1), $3)"}
  - {upstream: "kvzalloc_objs($1, $2)", target: "kvcalloc($2, sizeof($1), GFP_KERNEL)"}
  - {upstream: "kvzalloc_objs($1, $2, $3)", target: "kvcalloc($2, sizeof($1), $3)"}
  - {upstream: "vmalloc_array($1, $2)", target: "vmalloc(array_size($1, $2))"}
  - {upstream: "vcalloc($1, $2)", target: "vzalloc(array_size($1, $2))"}
  - {upstream: "kmemdup_array($1, $2, $3, $4)", target: "kmemdup($1, array_size($2, $3), $4)"}
  - {upstream: "kfree_rcu_mightsleep($1)", target: "kfree_rcu($1)"}
  - {upstream: "kvfree_rcu_mightsleep($1)", target: "kvfree_rcu($1)"}
  - {upstream: "struct_size_t($1, $2, $3)", target: "struct_size(($1 *)NULL, $2, $3)"}
  - upstream: MAX_PAGE_ORDER
    target: (MAX_ORDER - 1)
    declared: {MAX_ORDER_NR_PAGES: "<< (MAX_ORDER - 1)"}
  - {upstream: MAX_PAGE_ORDER, target: MAX_ORDER, declared: {MAX_ORDER_NR_PAGES: "<< MAX_ORDER)"}}
  - upstream: NR_PAGE_ORDERS
    target: MAX_ORDER
    declared: {MAX_ORDER_NR_PAGES: "<< (MAX_ORDER - 1)"}

  # Timers, threads and work.
  - {upstream: timer_delete_sync, target: del_timer_sync}
  - {upstream: timer_delete, target: del_timer}
  - {upstream: timer_delete_sync_try, target: try_to_del_timer_sync}
  - {upstream: timer_container_of, target: from_timer}
  - {upstream: timer_destroy_on_stack, target: destroy_timer_on_stack}
  - {upstream: "secs_to_jiffies($1)", target: "((unsigned long)(($1) * HZ))"}
  - upstream: "kthread_stop_put($1)"
    target: "kthread_stop($1), put_task_struct($1)"
    statement: true
  - {upstream: system_percpu_wq, target: system_wq}
  - {upstream: system_dfl_wq, target: system_unbound_wq}

  # Numbers and strings.
  - upstream: "in_range($1, $2, $3)"
    target: >-
      ((sizeof($1) | sizeof($2) | sizeof($3)) > 4 ?
      (u64)($1) - (u64)($2) < (u64)($3) : (u32)($1) - (u32)($2) < (u32)($3))
  # Not prandom_u32_max(), whose numbers can be predicted on older kernels.
  - {upstream: "get_random_u32_below($1)", target: "reciprocal_scale(get_random_u32(), $1)"}
  - {upstream: "bitmap_size($1)", target: "(BITS_TO_LONGS($1) * sizeof(long))"}
  - {upstream: "mem_is_zero($1, $2)", target: "(!memchr_inv($1, 0, $2))"}
  - {upstream: "str_yes_no($1)", target: '(($1) ? "yes" : "no")'}
  - {upstream: "str_on_off($1)", target: '(($1) ? "on" : "off")'}
  - {upstream: "str_true_false($1)", target: '(($1) ? "true" : "false")'}
  - {upstream: "str_high_low($1)", target: '(($1) ? "high" : "low")'}
  - {upstream: "str_read_write($1)", target: '(($1) ? "read" : "write")'}
  - {upstream: "str_enable_disable($1)", target: '(($1) ? "enable" : "disable")'}
  - {upstream: "str_enabled_disabled($1)", target: '(($1) ? "enabled" : "disabled")'}
  - {upstream: "str_plural($1)", target: '(($1) == 1 ? "" : "s")'}

  # Networking. A drop's reason and socket only reach a tracepoint.
  - {upstream: "sk_skb_reason_drop($1, $2, $3)", target: "kfree_skb_reason($2, $3)"}
  - {upstream: "sk_skb_reason_drop($1, $2, $3)", target: "kfree_skb($2)"}
  - {upstream: "kfree_skb_reason($1, $2)", target: "kfree_skb($1)"}
  - {upstream: "dev_kfree_skb_any_reason($1, $2)", target: "dev_kfree_skb_any($1)"}
  - {upstream: "qdisc_drop_reason($1, $2, $3, $4)", target: "qdisc_drop($1, $2, $3)"}
  - {upstream: NL_SET_ERR_MSG_WEAK, target: NL_SET_ERR_MSG}
  - {upstream: NL_SET_ERR_MSG_WEAK_MOD, target: NL_SET_ERR_MSG_MOD}
  - {upstream: "inet_test_bit(FREEBIND, $1)", target: "inet_sk($1)->freebind"}
  - {upstream: "inet_test_bit(HDRINCL, $1)", target: "inet_sk($1)->hdrincl"}
  - {upstream: "inet_test_bit(IS_ICSK, $1)", target: "inet_sk($1)->is_icsk"}
  - {upstream: "inet_test_bit(MC_LOOP, $1)", target: "inet_sk($1)->mc_loop"}
  - {upstream: "inet_test_bit(NODEFRAG, $1)", target: "inet_sk($1)->nodefrag"}
  - {upstream: "inet_test_bit(RECVERR, $1)", target: "inet_sk($1)->recverr"}
  - {upstream: "inet_test_bit(TRANSPARENT, $1)", target: "inet_sk($1)->transparent"}
  - {upstream: dev_net_rcu, target: dev_net}
  - {upstream: "dst_dev($1)", target: "READ_ONCE(($1)->dev)"}
  - {upstream: "dst_dev_rcu($1)", target: "READ_ONCE(($1)->dev)"}
  - {upstream: "skb_dst_dev($1)", target: "READ_ONCE(skb_dst($1)->dev)"}
  - {upstream: "skb_dst_dev_rcu($1)", target: "READ_ONCE(skb_dst($1)->dev)"}
  - {upstream: "dst_rt6_info($1)", target: "container_of($1, struct rt6_info, dst)"}
  - {upstream: "dst_rtable($1)", target: "container_of($1, struct rtable, dst)"}
  - {upstream: "ethtool_puts($1, $2)", target: 'ethtool_sprintf($1, "%s", $2)'}

  # Files. An idmapped mount had a user namespace before it had a type of its own.
  - {upstream: struct mnt_idmap, target: struct user_namespace, declared: {mnt_user_ns: vfsmount}}
  - {upstream: "mnt_idmap($1)", target: "mnt_user_ns($1)"}
  - {upstream: file_mnt_idmap, target: file_mnt_user_ns}
  - {upstream: "&nop_mnt_idmap", target: "&init_user_ns", declared: {mnt_user_ns: vfsmount}}
  - {upstream: "fd_file($1)", target: "($1).file"}
  - {upstream: "fd_empty($1)", target: "(!($1).file)"}
  - {upstream: "inode_get_atime($1)", target: "($1)->i_atime"}
  - {upstream: "inode_get_mtime($1)", target: "($1)->i_mtime"}
  - {upstream: "inode_get_ctime($1)", target: "($1)->i_ctime"}
  - {upstream: "inode_get_atime_sec($1)", target: "($1)->i_atime.tv_sec"}
  - {upstream: "inode_get_mtime_sec($1)", target: "($1)->i_mtime.tv_sec"}
  - {upstream: "inode_get_ctime_sec($1)", target: "($1)->i_ctime.tv_sec"}
  - {upstream: "inode_set_atime_to_ts($1, $2)", target: "(($1)->i_atime = $2)"}
  - {upstream: "inode_set_mtime_to_ts($1, $2)", target: "(($1)->i_mtime = $2)"}
  - {upstream: "inode_set_ctime_to_ts($1, $2)", target: "(($1)->i_ctime = $2)"}
  - {upstream: "inode_set_ctime_current($1)", target: "(($1)->i_ctime = current_time($1))"}
  - {upstream: "locks_inode_context($1)", target: "smp_load_acquire(&($1)->i_flctx)"}
  - {upstream: pde_data, target: PDE_DATA}
  - {upstream: ITER_SOURCE, target: WRITE}
  - {upstream: ITER_DEST, target: READ}

  # Memory and devices. A kernel without vm_flags_set() has no lock for each VMA either.
  - {upstream: "vm_flags_set($1, $2)", target: "($1)->vm_flags |= $2", statement: true}
  - {upstream: "vm_flags_clear($1, $2)", target: "($1)->vm_flags &= ~($2)", statement: true}
  - {upstream: "pmdp_get($1)", target: "READ_ONCE(*($1))"}
  - {upstream: PCI_IRQ_INTX, target: PCI_IRQ_LEGACY}
  - {upstream: BLK_STS_RESV_CONFLICT, target: BLK_STS_NEXUS}
  - {upstream: rdmsrq, target: rdmsrl}
  - {upstream: wrmsrq, target: wrmsrl}
  - {upstream: rdmsrq_safe, target: rdmsrl_safe}
  - {upstream: wrmsrq_safe, target: wrmsrl_safe}

arguments:
  - upstream: "class_create($1)"
    target: "class_create(THIS_MODULE, $1)"
    declared: {class_create: "(owner, name)"}
  - upstream: "eventfd_signal($1)"
    target: "eventfd_signal($1, 1)"
    declared: {eventfd_signal: " n)"}
  - upstream: "get_user_pages($1, $2, $3, $4)"
    target: "get_user_pages($1, $2, $3, $4, NULL)"
    declared: {get_user_pages: "**vmas)"}
  - upstream: "pin_user_pages($1, $2, $3, $4)"
    target: "pin_user_pages($1, $2, $3, $4, NULL)"
    declared: {pin_user_pages: "**vmas)"}
  - upstream: "netif_napi_add($1, $2, $3)"
    target: "netif_napi_add($1, $2, $3, NAPI_POLL_WEIGHT)"
    declared: {netif_napi_add: "int weight)"}
  - upstream: "blk_rq_map_sg($1, $2)"
    target: "blk_rq_map_sg(($1)->q, $1, $2)"
    declared: {blk_rq_map_sg: "(struct request_queue *q, struct request *rq,"}
  - upstream: "bpf_warn_invalid_xdp_action($1, $2, $3)"
    target: "bpf_warn_invalid_xdp_action($3)"
    declared: {bpf_warn_invalid_xdp_action: "(u32 act)"}
  - upstream: "btrfs_start_ordered_extent($1)"
    target: "btrfs_start_ordered_extent($1, 1)"
    declared: {btrfs_start_ordered_extent: "int wait)"}
  # As the short form upstream, these do not compile for a pointer.
  - {upstream: "strscpy($1, $2)", target: "strscpy($1, $2, sizeof($1) + __must_be_array($1))"}
  - upstream: "strscpy_pad($1, $2)"
    target: "strscpy_pad($1, $2, sizeof($1) + __must_be_array($1))"

variables:
  - {upstream: idmap, target: mnt_userns, type: struct user_namespace *}

pointers:
  - {given: struct socket *, wanted: struct sock *, target: "$1->sk"}
  - {given: struct inode *, wanted: struct btrfs_inode *, target: "BTRFS_I($1)"}
  - {given: struct btrfs_inode *, wanted: struct inode *, target: "&$1->vfs_inode"}

fields:
  - {upstream: i_private_list, target: private_list, type: struct address_space}
  - {upstream: i_private_lock, target: private_lock, type: struct address_space}
  - {upstream: i_private_data, target: private_data, type: struct address_space}
  - {upstream: __state, target: state, type: struct task_struct}
  - {upstream: __i_ctime, target: i_ctime, type: struct inode}
  - {upstream: __iov, target: iov, type: struct iov_iter}
  - {upstream: controller, target: master, type: struct spi_device}

options:
  CONFIG_CFI: CONFIG_CFI_CLANG
  CONFIG_CPU_MITIGATIONS: CONFIG_SPECULATION_MITIGATIONS
  CONFIG_CPUSETS_V1: CONFIG_CPUSETS
  CONFIG_MEMCG_V1: CONFIG_MEMCG
  CONFIG_MITIGATION_CALL_DEPTH_TRACKING: CONFIG_CALL_DEPTH_TRACKING
  CONFIG_MITIGATION_GDS_FORCE: CONFIG_GDS_FORCE_MITIGATION
  CONFIG_MITIGATION_IBPB_ENTRY: CONFIG_CPU_IBPB_ENTRY
  CONFIG_MITIGATION_IBRS_ENTRY: CONFIG_CPU_IBRS_ENTRY
  CONFIG_MITIGATION_PAGE_TABLE_ISOLATION: CONFIG_PAGE_TABLE_ISOLATION
  CONFIG_MITIGATION_RETHUNK: CONFIG_RETHUNK
  CONFIG_MITIGATION_RETPOLINE: CONFIG_RETPOLINE
  CONFIG_MITIGATION_SLS: CONFIG_SLS
  CONFIG_MITIGATION_SRSO: CONFIG_CPU_SRSO
  CONFIG_MITIGATION_UNRET_ENTRY: CONFIG_CPU_UNRET_ENTRY
  CONFIG_NETFILTER_XTABLES_COMPAT: CONFIG_COMPAT
  CONFIG_VMCORE_INFO: CONFIG_CRASH_CORE

headers:
  linux/unaligned.h: asm/unaligned.h
  linux/string_choices.h: linux/string_helpers.h
  linux/filelock.h: linux/fs.h
  linux/array_size.h: linux/kernel.h
  linux/hex.h: linux/kernel.h
  linux/sprintf.h: linux/kernel.h
  net/gso.h: linux/netdevice.h
  net/netdev_rx_queue.h: linux/netdevice.h
  net/rps.h: linux/netdevice.h
  net/page_pool/helpers.h: net/page_pool.h
  net/page_pool/types.h: net/page_pool.h
