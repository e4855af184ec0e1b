# The kernel's own tc-testing cases for actions, which add, change, dump and delete each kind.
# options: NET_CLS_ACT DUMMY
# selftests: tc-testing/tc-tests/actions/*.json

use() {
	local modules=(/usr/lib/modules/*/kernel/net/sched/act_*)
	modules=("${modules[@]##*/}")
	modprobe -a "${modules[@]%%.*}"
	ip -batch - <<-EOF
		link add dummy0 type dummy
		link add dev1 type dummy
		link add dev2 type dummy
		link add eth numtxqueues 8 type dummy
	EOF
	# Handles that the kernel picks grow, and deleted filters let go of their actions late.
	tc-testing "$SELFTESTS"/tc-testing/tc-tests/actions/*.json 2>errors |
		sed -E 's/ 8[0-9a-f]{3}:/ auto:/g; s/index [0-9]+ ref [0-9]+ bind [1-9].*/bound/; /^\s*$/d'
	grep -v -e '^Command failed' -e '^We have an error' errors
}
