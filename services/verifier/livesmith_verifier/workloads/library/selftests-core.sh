# The kernel's own quick tests of processes, descriptors, futexes, namespaces and /proc.
# selftests: core/close_range_test.c clone3/clone3_clear_sighand.c kcmp/kcmp_test.c
# selftests: pidfd/pidfd_open_test.c pidfd/pidfd_fdinfo_test.c pidfd/pidfd_getfd_test.c
# selftests: ptrace/get_syscall_info.c ptrace/peeksiginfo.c exec/non-regular.c exec/null-argv.c
# selftests: sigaltstack/sas.c syscall_user_dispatch/sud_test.c timens/procfs.c timens/timerfd.c
# selftests: proc/proc-self-map-files-001.c proc/proc-self-syscall.c
# selftests: ipc/msgque.c
# selftests: x86/ldt_gdt.c x86/ioperm.c x86/syscall_nt.c x86/sigaltstack.c

use() {
	local test
	for test in "$SELFTESTS"/*/*; do
		timeout 20 "$test" >output 2>&1
		echo "${test#"$SELFTESTS"/}: status $?," \
			"$(grep -c -E '^(ok|\[OK\])' output || :) passed"
	done
}
