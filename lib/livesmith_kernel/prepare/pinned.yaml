# Debian packages that are fetched by digest, whatever the machine's apt lists hold.

# From Debian 13. Debian 12 has no kpatch, and its nats-server 2.9 cannot sync every write.
- name: kpatch-build
  version: 0.9.10-1
  path: pool/main/k/kpatch/kpatch-build_0.9.10-1_amd64.deb
  size: 75496
  sha256: ec43ca91dfd736dbc49300e97f317f311ef4c632c039f93ec906b5215a0366d8
- name: nats-server
  version: 2.10.27-1+b2
  path: pool/main/n/nats-server/nats-server_2.10.27-1+b2_amd64.deb
  size: 4502708
  sha256: 6d913ac987b78734c08537c2adeb1526cf735f216173a9170d94b185fcfe6f8a

# Unpacked and not installed, because installing it would remove the system's busybox.
- name: busybox-static
  version: 1:1.35.0-4+deb12u1+b1
  path: pool/main/b/busybox/busybox-static_1.35.0-4+deb12u1+b1_amd64.deb
  size: 928188
  sha256: 3d3fdbe91d4660c873e14b092c213fe81c1da6362daa236eb25d0171eb108744

# The kernel of the demo and the tests.
- name: linux-image-6.1.0-47-cloud-amd64
  version: 6.1.170-3
  path: pool/main/l/linux-signed-amd64/linux-image-6.1.0-47-cloud-amd64_6.1.170-3_amd64.deb
  size: 26429640
  sha256: 139e51253b0d93db1ba3eb87707f76f3c5a7d83a50a5e5aacbda010ad21bd73a
- name: linux-image-6.1.0-47-cloud-amd64-dbg
  version: 6.1.170-3
  path: pool/main/l/linux/linux-image-6.1.0-47-cloud-amd64-dbg_6.1.170-3_amd64.deb
  size: 281462948
  sha256: 7ad48c59de359b78ceec77ab8330fbfa982360c674444a1df7be8eaf11d3863b
- name: linux-headers-6.1.0-47-cloud-amd64
  version: 6.1.170-3
  path: pool/main/l/linux/linux-headers-6.1.0-47-cloud-amd64_6.1.170-3_amd64.deb
  size: 1407332
  sha256: d29d1e9ce5fe82080df3575bf02c44168d87989096c6103e632e8bca1c2289f7
- name: linux-headers-6.1.0-47-common
  version: 6.1.170-3
  path: pool/main/l/linux/linux-headers-6.1.0-47-common_6.1.170-3_all.deb
  size: 10333216
  sha256: 845e73df261d3b13eb58310dd073e125791bf0a5feedae627beb16718b866b12
- name: linux-source-6.1
  version: 6.1.170-3
  path: pool/main/l/linux/linux-source-6.1_6.1.170-3_all.deb
  size: 139047704
  sha256: 0543813917cb88087d40385c0ac2581eac5cf61911e5a53258ff7997fa621478

# The kernel of the tests that need indirect branch tracking.
- name: linux-image-6.12.122+deb12-cloud-amd64-unsigned
  version: 6.12.122-1~deb12u1
  path: pool/updates/main/l/linux-6.12/linux-image-6.12.122+deb12-cloud-amd64-unsigned_6.12.122-1~deb12u1_amd64.deb
  size: 34455064
  sha256: c0534c80adaa89ab7569beb037083314a4e79be6cee5631d9cf65d2d43fa9a9e
- name: linux-image-6.12.122+deb12-cloud-amd64-dbg
  version: 6.12.122-1~deb12u1
  path: pool/updates/main/l/linux-6.12/linux-image-6.12.122+deb12-cloud-amd64-dbg_6.12.122-1~deb12u1_amd64.deb
  size: 324357264
  sha256: 7c200b57b43525458869518974f5e27ef3b9d23287d0c51af25ac1b6a31645e2
- name: linux-headers-6.12.122+deb12-cloud-amd64
  version: 6.12.122-1~deb12u1
  path: pool/updates/main/l/linux-6.12/linux-headers-6.12.122+deb12-cloud-amd64_6.12.122-1~deb12u1_amd64.deb
  size: 3036136
  sha256: 12bac2f107efdc142283d827f694a5e89c4bf7bbdde859c2cf77fc0bf8edb3bd
- name: linux-source-6.12
  version: 6.12.122-1~deb12u1
  path: pool/updates/main/l/linux-6.12/linux-source-6.12_6.12.122-1~deb12u1_all.deb
  size: 153832296
  sha256: d83f6bae4232144783042843fd7ce43409abc60edb74a4256581db9c8059d0ac

# The later source that the demo's fixes are cut from.
- name: linux-source-6.1
  version: 6.1.176-1
  path: pool/main/l/linux/linux-source-6.1_6.1.176-1_all.deb
  size: 139131140
  sha256: 9305d1a151b8e83dcb88aa11361e7b9513f0c252bdf7f5647e4542762d99c094
