# The function tracer in an instance of its own, with filters and probes on one system call.
# options: FUNCTION_TRACER DYNAMIC_FTRACE

use() {
	local traced=__x64_sys_umask
	mkdir /sys/kernel/tracing/instances/$ID
	cd /sys/kernel/tracing/instances/$ID || return
	echo 64 >buffer_size_kb
	echo $traced >set_ftrace_filter
	echo '__x64_sys_getsi*' >set_ftrace_notrace
	echo '*:mod:not_loaded' >>set_ftrace_filter
	echo $$ >set_ftrace_pid
	echo 1 >options/function-fork
	echo function >current_tracer
	umask 022
	(umask 022)
	grep -c "$traced <-" trace
	echo "$traced:traceoff:1" >>set_ftrace_filter
	umask 022
	cat set_ftrace_filter set_ftrace_notrace tracing_on current_tracer
	echo "!$traced:traceoff:1" >>set_ftrace_filter
	echo nop >current_tracer
	cd /work
	rmdir /sys/kernel/tracing/instances/$ID
}
