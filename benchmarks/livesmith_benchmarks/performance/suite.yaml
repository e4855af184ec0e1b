# What `livesmith bench` builds.

# A kernel that is small enough for stock kpatch-build to be run on it many times: these options,
# over tinyconfig of the demo target's source.
local_version: -bench
options:
  a 64-bit SMP machine: 64BIT SMP NR_CPUS=4 PCI CC_OPTIMIZE_FOR_PERFORMANCE JUMP_LABEL
  livepatching: >-
    MODULES MODULE_UNLOAD MODVERSIONS KALLSYMS KALLSYMS_ALL FTRACE FUNCTION_TRACER DYNAMIC_FTRACE
    LIVEPATCH UNWINDER_ORC DEBUG_KERNEL DEBUG_INFO_DWARF4
  a console: PRINTK PRINTK_TIME BUG TTY UNIX98_PTYS SERIAL_8250 SERIAL_8250_CONSOLE
  booting: KERNEL_GZIP BLK_DEV_INITRD RD_GZIP DEVTMPFS SYSFS PROC_FS PROC_SYSCTL SHMEM TMPFS
  user space: BINFMT_ELF BINFMT_SCRIPT MULTIUSER FUTEX EPOLL POSIX_TIMERS FILE_LOCKING
  a network: >-
    NET UNIX PACKET INET IPV6 NAMESPACES NET_NS NETDEVICES NET_CORE VIRTIO_MENU VIRTIO_PCI
    VIRTIO_NET
  code to patch: >-
    NETFILTER NETFILTER_ADVANCED NET_SCHED NET_CLS_ACT NF_TABLES=m NF_CONNTRACK=m NF_CT_NETLINK=m
    NETFILTER_XTABLES=m NET_SCH_HFSC=m NET_SCH_QFQ=m NET_SCH_NETEM=m NET_ACT_PEDIT=m NET_CLS_FW=m
    NET_CLS_FLOW=m IPV6_VTI=m DUMMY=m

# Real fixes, cut as the demo's are. Both kernels compile each of these files, and no other CVE
# between the two source packages names it.
fixes:
  CVE-2026-53249: [net/ipv4/ip_options.c]
  CVE-2026-46015: [net/ipv4/inet_connection_sock.c]
  CVE-2026-46101: [net/netfilter/nft_bitwise.c]
  CVE-2026-46132: [net/core/rtnetlink.c]
  CVE-2026-46306: [net/core/flow_dissector.c]
  CVE-2026-52946: [fs/fcntl.c]
  CVE-2026-52984: [net/sched/sch_netem.c]
  CVE-2026-53012: [net/ipv4/nexthop.c]
  CVE-2026-53184: [net/ipv4/udp.c]
  CVE-2026-53352: [kernel/signal.c]
  CVE-2026-64114: [net/ipv4/raw.c]

# Made up for the comparison. The widest comes last, because stock kpatch-build's next build
# would have to compile all of its includers again.
header_changes:
  a macro:
    file: include/net/pkt_sched.h
    old: "DEFAULT_TX_QUEUE_LEN\t1000"
    new: "DEFAULT_TX_QUEUE_LEN\t1024"
  an inline function:
    file: include/net/netfilter/nf_tables.h
    old: "\t*dreg = 0;\n\t*(u16 *)dreg = val;"
    new: "\tWRITE_ONCE(*dreg, 0);\n\tbarrier();\n\t*(u16 *)dreg = val;"
  a widely included header:
    file: include/linux/vmalloc.h
    old: "return area->size - PAGE_SIZE;"
    new: "return (area->size - PAGE_SIZE) & PAGE_MASK;"

# Made up for the long log. It does not compile until its call is given a third argument.
rewritten:
  CVE-2000-0001:
    file: kernel/sys.c
    old: "\n\t\tadd_device_randomness(tmp, len);\n\t\tdown_write(&uts_sem);\n\t\tu = utsname();\n\
      \t\tmemcpy(u->nodename,"
    new: "\t\tchar label[33];\n\n\t\tif (len >= sizeof(label) && strscpy(label, tmp) < 0)\n\
      \t\t\treturn -EINVAL;\n\
      \n\t\tadd_device_randomness(tmp, len);\n\t\tdown_write(&uts_sem);\n\t\tu = utsname();\n\
      \t\tmemcpy(u->nodename,"
