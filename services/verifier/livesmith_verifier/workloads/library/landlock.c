// Layers of Landlock rules that allow and refuse file operations, and Yama's rules for tracing.
// options: SECURITY_LANDLOCK
#include "steps.h"

#include <linux/landlock.h>
#include <sys/ptrace.h>

#define MAY(what) LANDLOCK_ACCESS_FS_##what
enum { ALL = (MAY(REFER) << 1) - 1, READ = MAY(READ_FILE) | MAY(READ_DIR) };
static const char *folders[] = {"all", "all/inner", "also", "read", "none", "bound"};
static int outer, inner;

static int allow(int rules, const char *path, int access)
{
	struct landlock_path_beneath_attr rule = {access, open(path, O_PATH)};
	int result = syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);

	close(rule.parent_fd);
	return result;
}

static int new_rules(uint64_t handled)
{
	return TRY(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0));
}

void make(void)
{
	EACH(folder, folders) {
		TRY(mkdir(*folder, 0755));
		put(text("%s/file", *folder), "text");
	}
	TRY(mount("all/inner", "bound", NULL, MS_BIND, NULL));
	outer = new_rules(ALL), inner = new_rules(MAY(WRITE_FILE) | MAY(MAKE_DIR) | MAY(REFER));
	TRY(allow(outer, "all", ALL) | allow(outer, "also", ALL & ~MAY(EXECUTE)));
	TRY(allow(outer, "read", MAY(READ_DIR)) | allow(outer, "read", MAY(READ_FILE)));
	TRY(allow(outer, "all/inner", READ) | allow(outer, "/usr", READ | MAY(EXECUTE)));
	TRY(allow(inner, "all/inner", MAY(WRITE_FILE) | MAY(MAKE_DIR) | MAY(REFER)));
	TRY(allow(inner, "also/file", MAY(WRITE_FILE)));
	SHOW(allow(inner, "also/file", MAY(MAKE_DIR)));
}

static void try_everything(void)
{
	EACH(folder, folders) {
		char file[64], new[64], line[256] = "";
		sprintf(file, "%s/file", *folder), sprintf(new, "%s/new", *folder);
#define TRIED(call) strcat(strcat(line, " "), outcome(call))
		TRIED(open(*folder, O_RDONLY));
		TRIED(open(file, O_RDONLY));
		TRIED(open(file, O_WRONLY));
		TRIED(mkdir(new, 0755) ?: rmdir(new));
		TRIED(mkfifo(new, 0600) ?: unlink(new));
		TRIED(symlink("file", new) ?: unlink(new));
		TRIED(link(file, "all/linked") ?: unlink("all/linked"));
		TRIED(rename(file, new) ?: rename(new, file));
		TRIED(renameat2(AT_FDCWD, file, AT_FDCWD, "also/file", RENAME_EXCHANGE) ?:
		      renameat2(AT_FDCWD, file, AT_FDCWD, "also/file", RENAME_EXCHANGE));
		printf("%s:%s\n", *folder, line);
	}
}

static void restricted(void)
{
	pid_t outside = start_child(idle);
	int brief = new_rules(MAY(EXECUTE));

	TRY(prctl(PR_SET_PTRACER, outside));
	TRY(syscall(SYS_landlock_restrict_self, outer, 0));
	try_everything();
	TRY(syscall(SYS_landlock_restrict_self, inner, 0));
	in_child(try_everything);
	pid_t inside = start_child(idle);
	SHOW(ptrace(PTRACE_SEIZE, outside, 0, 0));
	SHOW(ptrace(PTRACE_SEIZE, inside, 0, 0));
	end_child(outside), end_child(inside);
	SHOW(mount("none", "none", "tmpfs", 0, NULL));
	SHOW(umount("bound"));
	TRY(syscall(SYS_landlock_restrict_self, brief, 0));
	SHOW(execl("/bin/true", "true", NULL));
}

void use(void)
{
	in_child(restricted);
}

void destroy(void)
{
	SHOW(umount("bound") | close(outer));
	EACH(folder, folders)
		TRY(unlink(text("%s/file", *folder)));
	SHOW(rmdir("all/inner") | close(inner));
}
