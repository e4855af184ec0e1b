# The function tracer in an instance of its own, with filters and probes on one system call.
# options: FUNCTION_TRACER DYNAMIC_FTRACE FUNCTION_GRAPH_TRACER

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
	echo 1 >set_ftrace_notrace_pid
	cat set_ftrace_notrace_pid
	echo ':mod:virtio_blk' >set_ftrace_notrace
	grep -c -m 3 virtblk_ set_ftrace_notrace
	echo $traced >../../set_graph_function
	cat ../../set_graph_function
	: >../../set_graph_function
	quietly head -n 3 ../../{enabled_functions,available_filter_functions}
	cd /work
	rmdir /sys/kernel/tracing/instances/$ID
}
