// A tree of cgroups with limits on memory, CPUs and processes, which are met, frozen and killed.
// options: CGROUPS MEMCG CGROUP_PIDS CPUSETS CFS_BANDWIDTH
#include "steps.h"

#include <dirent.h>
#include <linux/sched.h>
#include <pthread.h>

static pid_t residents[2];
static const char *controllers[] = {"cpu", "cpuset", "memory", "pids", "io", "hugetlb", "rdma", "misc"};

#define SET(path, value) printf("%s = %s: %s\n", path, value, outcome(write_text(path, value)))
#define GET(path) printf("%s: %s", path, contents(path))

static void *sleep_in_thread(void *unused)
{
	idle();
	return NULL;
}

static void resident(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, sleep_in_thread, NULL);
	memset(anonymous(64 * PAGE), 1, 64 * PAGE);
	idle();
}

static pid_t start_in(const char *group, void (*step)(void))
{
	int folder = TRY(open(group, O_RDONLY));
	struct clone_args how = {CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = folder};
	pid_t child = TRY(syscall(SYS_clone3, &how, sizeof how));

	if (!child) {
		step();
		_exit(0);
	}
	close(folder);
	return child;
}

static void enable_all(const char *group)
{
	EACH(controller, controllers)
		write_text(text("%s/cgroup.subtree_control", group), text("+%s", *controller));
}

void make(void)
{
	enable_all("/sys/fs/cgroup");
	TRY(mkdir("/work/v1", 0755));
	TRY(mount("none", "/work/v1", "cgroup", 0, "freezer,devices,cpuacct,net_cls,net_prio"));
	TRY(mkdir(text("/work/v1/%s", ID), 0755));
	TRY(symlink(text("v1/%s", ID), "/work/old"));
	TRY(mkdir(text("/sys/fs/cgroup/%s", ID), 0755));
	TRY(chdir(text("/sys/fs/cgroup/%s", ID)));
	enable_all(".");
	GET("cgroup.subtree_control");
	TRY(mkdir("a", 0755) | mkdir("b", 0755));
	put("a/memory.max", "16M");
	put("a/memory.low", "1M");
	put("a/cpu.weight", "50");
	put("a/cpuset.cpus", "0-1");
	put("b/cpu.max", "20000 50000");
	put("b/pids.max", "5");
	for (int i = 0; i < 2; i++) {
		residents[i] = start_in(i ? "b" : "a", resident);
		UNTIL(number_after("", i ? "b/pids.current" : "a/pids.current") == 2);
	}
	put("/work/old/cgroup.procs", "%d", residents[0]);
}

static void read_every_file(const char *group)
{
	DIR *folder = opendir(group);
	int count = 0;

	for (struct dirent *entry; folder && (entry = readdir(folder));)
		count += entry->d_type == DT_REG && *contents(text("%s/%s", group, entry->d_name)) != 'E';
	printf("%s: %d files read\n", group, count);
	closedir(folder);
}

static void meet_limits(void)
{
	static char block[16 * PAGE];
	pid_t child = start_child(idle);

	printf("second child: %s\n", outcome(start_child(idle)));
	end_child(child);
	int file = TRY(memfd_create("charged", 0));
	for (int i = 0; i < 16; i++)
		TRY(write(file, block, sizeof block));
	SHOW(number_after("", "brief/memory.current") >= 1 << 20);
	SHOW(sched_getcpu());
	UNTIL(number_after("nr_throttled", "brief/cpu.stat") > 0);
	SET("brief/cpu.max", "max");
	SET("brief/memory.high", "8M");
	// Nothing here can be reclaimed, so this only passes through reclaim.
	SET("brief/memory.reclaim", "1G");
}

static void short_lived_group(void)
{
	const char *settings[][2] = {
		{"pids.max", "2"}, {"cpu.max", "1000 5000"}, {"cpu.max.burst", "100"},
		{"cpu.weight.nice", "5"}, {"cpu.idle", "1"}, {"cpu.idle", "0"}, {"cpuset.cpus", "1"},
		{"cpuset.mems", "0"}, {"cpuset.cpus.partition", "member"}, {"memory.min", "64K"},
		{"memory.max", "32M"}, {"memory.swap.max", "0"}, {"memory.swap.high", "1M"},
		{"memory.oom.group", "1"}, {"hugetlb.2MB.max", "2M"}, {"io.weight", "200"},
		{"cgroup.max.depth", "1"}, {"cgroup.max.descendants", "2"}, {"cpu.weight", "0"},
	};

	TRY(mkdir("brief", 0755));
	EACH(setting, settings) {
		char *path = text("brief/%s", (*setting)[0]);
		const char *result = outcome(write_text(path, (*setting)[1]));
		printf("%s %s %s", (*setting)[0], result, contents(path));
	}
	SHOW(reap(start_in("brief", meet_limits)));
	GET("brief/pids.events");
	int pressure = TRY(open("brief/memory.pressure", O_RDWR));
	SHOW(write(pressure, "some 100000 1000000", 20));
	SHOW(poll(&(struct pollfd){pressure, POLLPRI}, 1, 0) >= 0);
	close(pressure);
	SET("brief/cgroup.pressure", "0");

	TRY(mkdir("brief/threads", 0755));
	SHOW(mkdir("brief/threads/deeper", 0755));
	SET("brief/threads/cgroup.type", "threaded");
	GET("brief/cgroup.type");
	SET("brief/cgroup.subtree_control", "+cpu +cpuset +pids");
	SET("brief/cgroup.subtree_control", "+memory");
	pid_t child = start_in("brief", idle);
	put("brief/threads/cgroup.threads", "%d", child);
	SET("brief/threads/cpuset.cpus", "0");
	GET("brief/threads/cpuset.cpus.effective");
	SHOW(rmdir("brief/threads"));
	SET("brief/cgroup.subtree_control", "-cpuset");
	SET("brief/cgroup.kill", "1");
	SHOW(reap(child));
	UNTIL(!rmdir("brief/threads"));
	UNTIL(!rmdir("brief"));
}

static void under_version_1(void)
{
	put("/work/old/tasks", "0");
	SET("/work/old/devices.deny", "a");
	SET("/work/old/devices.allow", "c 1:3 rw");
	SET("/work/old/devices.allow", "c 1:* r");
	SET("/work/old/devices.deny", "c 1:3 w");
	GET("/work/old/devices.list");
	SHOW(open("/dev/null", O_WRONLY));
	SET("/work/old/devices.allow", "a");
	SET("/work/old/net_cls.classid", "65537");
	SET("/work/old/net_prio.ifpriomap", "lo 3");
	SET("/work/old/notify_on_release", "0");
	SHOW(rename(text("/work/v1/%s", ID), text("/work/v1/%s-renamed", ID)));
	TRY(rename(text("/work/v1/%s-renamed", ID), text("/work/v1/%s", ID)));
}

void use(void)
{
	SET("cgroup.freeze", "1");
	UNTIL(number_after("frozen", "cgroup.events") == 1);
	put("b/cgroup.procs", "%d", residents[0]);
	GET("b/pids.current");
	GET("a/cgroup.events");
	put("a/cgroup.procs", "%d", residents[0]);
	SET("cgroup.freeze", "0");
	UNTIL(number_after("frozen", "cgroup.events") == 0);
	SET("cgroup.procs", "0");
	SET("a/cpuset.cpus", "0");
	SHOW(number_after("Cpus_allowed:", text("/proc/%d/status", residents[0])));
	SET("a/cpuset.cpus", "0-1");
	read_every_file("a");
	short_lived_group();

	in_child(under_version_1);
	SET("/work/old/freezer.state", "FROZEN");
	UNTIL(!strcmp(contents("/work/old/freezer.state"), "FROZEN\n"));
	SET("/work/old/freezer.state", "THAWED");
	read_every_file("/work/old");
	SHOW(!strstr(contents(text("/proc/%d/cgroup", residents[1])), text("0::/%s/b", ID)));
}

void destroy(void)
{
	SET("cgroup.kill", "1");
	EACH(child, residents)
		SHOW(reap(*child));
	UNTIL(number_after("", "pids.current") == 0);
	UNTIL(!rmdir("a"));
	UNTIL(!rmdir("b"));
	TRY(chdir("/work"));
	SHOW(rmdir(text("/sys/fs/cgroup/%s", ID)));
	UNTIL(!rmdir(text("v1/%s", ID)));
	SHOW(umount("v1"));
}
