# Six real CVEs of Debian's stock cloud kernel. Each fix is the difference between two source
# packages in the files below, where nothing else changed between them. `expect` is compared with
# summary.json after the run, and no service ever sees it.
release: 6.1.0-47-cloud-amd64
package: linux-source-6.1
fixed_version: 6.1.176-1
# A few of the library, since all that may be chosen must be measured first.
workloads: [ip-sockets, nft-statements, tc-actions]
cases:
  CVE-2026-53249:
    title: Source-route IP options need CAP_NET_RAW
    files: [net/ipv4/ip_options.c]
    expect: {status: success, verification_level: 4}
  CVE-2026-46101:
    title: nft_bitwise refuses a shift by zero
    files: [net/netfilter/nft_bitwise.c]
    expect: {status: success}
  CVE-2026-64114:
    title: Raw IPv4 sockets refuse a header that is too short
    files: [net/ipv4/raw.c]
    expect: {status: success}
  CVE-2026-53264:
    title: Traffic-control actions are freed only after an RCU grace period
    files: [include/net/act_api.h, net/sched/act_api.c]
    expect: {status: manual_required, reason_code: review_required, artifact: null}
  CVE-2026-43071:
    title: The dentry hash table has at least two buckets
    files: [fs/dcache.c]
    expect: {status: manual_required, reason_code: init_function, artifact: null}
  CVE-2026-46018:
    title: USB audio stops reading sample rates at its limit
    files: [sound/usb/format.c]
    expect: {status: skipped, skip_reason: not_compiled}
