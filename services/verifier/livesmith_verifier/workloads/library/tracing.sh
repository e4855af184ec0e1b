# A tracing instance with filters, triggers, histograms, dynamic events, snapshots and markers.
# options: EVENT_TRACING HIST_TRIGGERS SYNTH_EVENTS TRACER_SNAPSHOT

top=/sys/kernel/tracing
rename=events/task/task_rename
by_name=hist:keys=newcomm:values=hitcount,oom_score_adj:sort=hitcount.descending,newcomm
# A marker that follows a renaming makes a synthetic event.
remember=hist:keys=common_pid:began=common_timestamp.usecs,called=newcomm,score=oom_score_adj
synthesize='hist:keys=common_pid:waited=common_timestamp.usecs-$began:onmatch(task.task_rename)'
synthesize+=".trace(${ID}_renamed,\$called,\$waited,\$score)"

# Renaming itself is an event that the shell causes without starting a process.
call_self() { for name; do printf %s "$name" >/proc/self/comm; done; }

# The lines of a trace, without the task, CPU and time in front or the process ID.
events_in() { sed -E '/^#/d; s/^.*[0-9]: //; s/pid=[0-9]+ //' "$@"; }

make() {
	mkdir $top/instances/$ID
	cd $top/instances/$ID || return
	echo 64 >buffer_size_kb
	echo $$ >set_event_pid
	echo global >trace_clock
	echo "s:${ID}_renamed char name[]; u64 delay; s16 score" >>$top/dynamic_events
	echo 'newcomm ~ "a*" || (newcomm == "beta" && !(oom_score_adj > 5))' >$rename/filter
	echo 1 >$rename/enable
	echo "$remember" >>$rename/trigger
	echo "$by_name" >>$rename/trigger
	echo "$synthesize" >>events/ftrace/print/trigger
	echo "hist:keys=name" >events/synthetic/${ID}_renamed/trigger
}

filters_and_markers() {
	call_self start
	: >trace
	echo "$by_name:clear" >>$rename/trigger
	echo "hist:keys=name:clear" >>events/synthetic/${ID}_renamed/trigger
	call_self alpha beta gamma alpha
	echo "a marker" >trace_marker
	echo 1 >snapshot
	call_self after
	events_in snapshot trace
	echo 2 >snapshot
	grep -h 'hitcount: ' $rename/hist events/synthetic/${ID}_renamed/hist | grep -v pid
	{ echo 'no_such_field == 1' >events/task/task_newtask/filter; } 2>/dev/null
	echo 'comm != "x" && common_pid & 1' >events/task/task_newtask/filter
	echo 'common_pid > 0' >events/signal/filter
	cat events/task/task_newtask/filter events/signal/signal_deliver/filter set_event
	echo 0 >events/signal/filter
	echo 0 >events/task/task_newtask/filter
}

triggers() {
	local trigger
	for trigger in 'traceoff:1 if newcomm == "stop"' \
		'enable_event:signal:signal_generate:1' 'stacktrace:1 if newcomm == "stop"' \
		'snapshot:1 if newcomm == "never"' 'disable_hist:task:task_newtask' \
		'hist:keys=common_pid.execname,oom_score_adj.log2:size=128' \
		'hist:keys=stacktrace:name='$ID \
		'hist:keys=oom_score_adj.buckets=10:most=pid*2+1:onmax($most).save(oldcomm)'; do
		echo "$trigger" >>$rename/trigger
		added+=("$trigger")
	done
	call_self stop
	echo "on: $(<tracing_on)"
	echo 1 >tracing_on
	call_self again
	echo "on: $(<tracing_on), enabled: $(<events/signal/signal_generate/enable)"
	grep -c . $rename/trigger
	grep -h Hits $rename/hist | sort -n -k2 | head -3
	for trigger in "${added[@]}"; do
		echo "!$trigger" >>$rename/trigger
	done
	added=()
	echo '!signal:*' >>set_event
}

buffers() {
	local option line
	for option in raw hex bin latency-format sym-offset record-tgid event-fork; do
		echo 1 >options/$option
		read -r line <trace
		echo 0 >options/$option
	done
	: >trace
	echo 8 >buffer_size_kb
	printf 'abcdefgh' >trace_marker_raw
	printf -v line '%0900d' 1
	for option in {1..40}; do echo "$line" >trace_marker; done
	echo 64 >buffer_size_kb
	quietly dd if=per_cpu/cpu0/trace_pipe_raw iflag=nonblock bs=4096 count=1 2>/dev/null || :
	: >trace
	echo "through the pipe" >trace_marker
	dd if=trace_pipe iflag=nonblock bs=4096 count=1 status=none | events_in
	echo 1 >tracing_cpumask
	echo 3 >tracing_cpumask
	quietly cat per_cpu/cpu1/stats $rename/format trace_options buffer_total_size_kb error_log \
		$top/saved_cmdlines $top/dynamic_events
}

use() {
	filters_and_markers
	triggers
	buffers
	echo "e:$ID/named task.task_rename score=\$oom_score_adj" >>$top/dynamic_events
	echo "p:$ID/entry /bin/true:0x0 first=%di text=+0(%si):string" >>$top/uprobe_events
	grep -c field events/$ID/{named,entry}/format
	echo "-:$ID/named" >>$top/dynamic_events
	echo "-:$ID/entry" >>$top/uprobe_events
}

destroy() {
	echo '!hist:keys=name' >>events/synthetic/${ID}_renamed/trigger
	echo "!$synthesize" >>events/ftrace/print/trigger
	echo "!$remember" >>$rename/trigger
	cd /work
	rmdir $top/instances/$ID
	echo "!${ID}_renamed" >>$top/synthetic_events
	grep -c "${ID}_" $top/dynamic_events || :
}
