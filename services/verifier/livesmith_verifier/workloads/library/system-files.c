// Reads the attributes of sysfs and the files of /proc that describe the machine.
// options: SYSFS PROC_FS
#include "steps.h"

#include <ftw.h>

static const char *const trees[] = {
	"/sys/devices/system", "/sys/devices/pci0000:00/0000:00:00.0", "/sys/devices/platform",
	"/sys/devices/pci0000:00/0000:00:01.3", "/sys/devices/pnp0", "/sys/devices/virtual/dmi",
	"/sys/devices/LNXSYSTM:00/LNXPWRBN:00", "/sys/devices/LNXSYSTM:00/LNXSYBUS:00/PNP0103:00",
	"/sys/devices/virtual/workqueue", "/sys/devices/virtual/thermal", "/sys/firmware",
	"/sys/kernel/mm", "/sys/kernel/irq/0", "/sys/kernel/slab/kmalloc-64", "/sys/power",
	"/sys/module/kernel", "/sys/module/printk", "/proc/sys/kernel", "/proc/sys/vm", "/proc/sys/fs",
	"/proc/irq/0", "/proc/pressure", "/proc/bus/pci/devices", "/proc/buddyinfo", "/proc/cgroups",
	"/proc/consoles", "/proc/cpuinfo", "/proc/devices", "/proc/diskstats", "/proc/filesystems",
	"/proc/interrupts", "/proc/iomem", "/proc/ioports", "/proc/kallsyms", "/proc/loadavg",
	"/proc/meminfo", "/proc/misc", "/proc/modules", "/proc/mtrr", "/proc/pagetypeinfo",
	"/proc/schedstat", "/proc/slabinfo", "/proc/softirqs", "/proc/stat", "/proc/timer_list",
	"/proc/tty/drivers", "/proc/vmallocinfo", "/proc/vmstat", "/proc/zoneinfo", "/proc/driver",
	"/proc/dynamic_debug/control", "/sys/kernel/debug/sched/debug", "/sys/kernel/debug/x86",
};
static int read_count;

static int read_file(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	char buffer[PAGE];

	// One block of memory or serial port is like another, and a count of wake-ups may wait.
	if (kind == FTW_D && (strstr(path, "/memory/memory1") || strstr(path, "/ttyS2")))
		return FTW_SKIP_SUBTREE;
	if (kind != FTW_F || !(status->st_mode & S_IRUSR) || strstr(path, "wakeup_count"))
		return FTW_CONTINUE;
	int file = open(path, O_RDONLY | O_NONBLOCK);
	read_count += read(file, buffer, sizeof buffer) > 0;
	close(file);
	return FTW_CONTINUE;
}

void use(void)
{
	const char *constant[] = {"/sys/devices/system/cpu/online", "/sys/devices/system/node/online",
				  "/sys/devices/system/cpu/cpu1/topology/core_siblings_list",
				  "/sys/devices/pci0000:00/0000:00:00.0/modalias", "/proc/sys/kernel/ostype"};

	EACH(tree, trees) {
		read_count = 0;
		nftw(*tree, read_file, 16, FTW_PHYS | FTW_ACTIONRETVAL);
		// How many there are depends on which modules others have loaded.
		printf("%s: %s\n", *tree, read_count ? "read" : "nothing");
	}
	EACH(path, constant)
		printf("%s", contents(*path));
}
