// inotify, fanotify and dnotify reporting on files that are made, changed, moved and removed.
// options: INOTIFY_USER FANOTIFY DNOTIFY
#include "steps.h"

#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <sys/xattr.h>

enum { FOLDERS = 20 };
static int inotify, watches[FOLDERS], by_descriptor, by_name, dnotified;

void make(void)
{
	sigset_t wanted;

	TRY(mkdir("tree", 0777));
	TRY(mount("tmpfs", "tree", "tmpfs", 0, "mode=777"));
	TRY(chdir("tree"));
	inotify = TRY(inotify_init1(IN_NONBLOCK));
	by_descriptor = TRY(fanotify_init(FAN_NONBLOCK | FAN_REPORT_PIDFD, O_RDONLY));
	by_name = TRY(fanotify_init(FAN_NONBLOCK | FAN_REPORT_DFID_NAME_TARGET, O_RDONLY));
	for (int i = 0; i < FOLDERS; i++) {
		TRY(mkdir(text("%d", i), 0755));
		watches[i] = TRY(inotify_add_watch(inotify, text("%d", i), IN_ALL_EVENTS | IN_EXCL_UNLINK));
		TRY(fanotify_mark(by_name, FAN_MARK_ADD, FAN_MODIFY | FAN_ATTRIB | FAN_EVENT_ON_CHILD,
				  AT_FDCWD, text("%d", i)));
	}
	TRY(fanotify_mark(by_descriptor, FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_CLOSE_WRITE, AT_FDCWD, "."));
	TRY(fanotify_mark(by_name, FAN_MARK_ADD | FAN_MARK_FILESYSTEM,
			  FAN_CREATE | FAN_DELETE | FAN_RENAME | FAN_ONDIR, AT_FDCWD, "."));
	TRY(fanotify_mark(by_name, FAN_MARK_ADD | FAN_MARK_IGNORE_SURV,
			  FAN_MODIFY | FAN_EVENT_ON_CHILD, AT_FDCWD, "7"));
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGRTMIN);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	dnotified = TRY(open("3", O_RDONLY));
	TRY(fcntl(dnotified, F_SETSIG, SIGRTMIN));
	TRY(fcntl(dnotified, F_NOTIFY, DN_CREATE | DN_DELETE | DN_RENAME | DN_MODIFY | DN_MULTISHOT));
	SHOW(read(inotify, (char[256]){0}, 256));
}

static void show_inotify(int group)
{
	char buffer[8192] __attribute__((aligned(8))), line[8192] = "";
	long length = read(group, buffer, sizeof buffer);

	for (struct inotify_event *event = (void *)buffer; (char *)event < buffer + length;
	     event = (void *)(event->name + event->len))
		strcat(line, text(" %d:%x:%s", event->wd, event->mask, event->len ? event->name : ""));
	printf("inotify:%s\n", line);
}

static void show_fanotify(int group)
{
	char buffer[8192] __attribute__((aligned(8))), line[8192] = "";
	long length = read(group, buffer, sizeof buffer);

	for (struct fanotify_event_metadata *event = (void *)buffer; FAN_EVENT_OK(event, length);
	     event = FAN_EVENT_NEXT(event, length)) {
		strcat(line, text(" %llx", event->mask));
		for (char *at = (char *)(event + 1); at < (char *)event + event->event_len;) {
			struct fanotify_event_info_fid *record = (void *)at;
			struct file_handle *handle = (void *)record->handle;
			int type = record->hdr.info_type;
			if (type == FAN_EVENT_INFO_TYPE_PIDFD)
				close(((struct fanotify_event_info_pidfd *)at)->pidfd);
			else if (type != FAN_EVENT_INFO_TYPE_FID && type != FAN_EVENT_INFO_TYPE_DFID)
				strcat(line, text(":%s", handle->f_handle + handle->handle_bytes));
			at += record->hdr.len;
		}
		if (event->fd >= 0) {
			strcat(line, text(":%ld", lseek(event->fd, 0, SEEK_END)));
			close(event->fd);
		}
	}
	printf("fanotify:%s\n", line);
}

static void life_of_a_file(int folder)
{
	char *first = text("%d/first", folder), *second = text("%d/second", folder + 1), byte;
	int file = TRY(open(first, O_RDWR | O_CREAT, 0600));

	TRY(write(file, "abc", 3));
	TRY(write(file, "def", 3));
	TRY(pread(file, &byte, 1, 0));
	TRY(fchmod(file, 0644));
	TRY(fsetxattr(file, "trusted.a", "b", 1, 0));
	TRY(rename(first, second));
	TRY(link(second, first));
	TRY(unlink(second));
	TRY(ftruncate(file, folder));
	close(file);
	TRY(unlink(first));
	TRY(mkdir(first, 0700));
	TRY(rmdir(first));
	show_fanotify(by_descriptor);
	show_fanotify(by_name);
	show_inotify(inotify);
}

static void open_twice(void)
{
	printf("allowed: %s\n", outcome(open("guarded", O_RDONLY)));
	printf("denied: %s\n", outcome(open("guarded", O_RDONLY)));
}

static void permissions(void)
{
	struct fanotify_event_metadata event;
	int group = TRY(fanotify_init(FAN_CLASS_CONTENT | FAN_UNLIMITED_QUEUE, O_RDONLY));

	close(TRY(open("guarded", O_RDONLY | O_CREAT, 0600)));
	if (TRY(fanotify_mark(group, FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, "guarded")) < 0)
		return;
	pid_t opener = start_child(open_twice);
	for (int answer = FAN_ALLOW; answer <= FAN_DENY && readable(group); answer++) {
		TRY(read(group, &event, sizeof event));
		TRY(write(group, &(struct fanotify_response){event.fd, answer}, 8));
	}
	reap(opener);
	SHOW(!strstr(contents(text("/proc/self/fdinfo/%d", group)), "mask:10000"));
	SHOW(fanotify_mark(group, FAN_MARK_FLUSH, 0, AT_FDCWD, NULL));
	SHOW(fanotify_mark(group, FAN_MARK_REMOVE, FAN_OPEN_PERM, AT_FDCWD, "guarded"));
	TRY(unlink("guarded"));
}

static void as_a_user(void)
{
	int queued;

	become_ordinary_user();
	int own = TRY(inotify_init1(IN_NONBLOCK));
	int group = TRY(fanotify_init(FAN_NONBLOCK | FAN_REPORT_FID, O_RDONLY));
	TRY(mkdir("own", 0700));
	SHOW(fanotify_mark(group, FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_OPEN, AT_FDCWD, "own"));
	SHOW(fanotify_mark(group, FAN_MARK_ADD, FAN_DELETE_SELF | FAN_ONDIR, AT_FDCWD, "own"));
	SHOW(inotify_add_watch(own, "own", IN_ATTRIB));
	SHOW(inotify_add_watch(own, "own", IN_DELETE_SELF | IN_MASK_ADD));
	SHOW(inotify_add_watch(own, "own", IN_OPEN | IN_MASK_CREATE));
	SHOW(inotify_add_watch(own, ".", IN_ATTRIB | IN_ONESHOT));
	SHOW(!strstr(contents(text("/proc/self/fdinfo/%d", own)), "wd:2"));
	TRY(chmod("own", 0755));
	TRY(rmdir("own"));
	SHOW(ioctl(own, FIONREAD, &queued) ?: queued);
	show_inotify(own);
	show_fanotify(group);
}

void use(void)
{
	sigset_t wanted;
	int signals = 0;

	for (int folder = 3; folder < FOLDERS - 1; folder += 4)
		life_of_a_file(folder);
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGRTMIN);
	while (sigtimedwait(&wanted, NULL, &(struct timespec){0}) > 0)
		signals++;
	SHOW(signals);
	in_child(permissions);
	in_child(as_a_user);
	show_fanotify(by_name);
}

void destroy(void)
{
	close(dnotified);
	for (int i = 0; i < FOLDERS - 1; i++)
		TRY(i % 2 ? rmdir(text("%d", i)) : inotify_rm_watch(inotify, watches[i]));
	show_fanotify(by_name);
	TRY(chdir(".."));
	SHOW(umount("tree"));
	show_inotify(inotify);
	SHOW(close(inotify) | close(by_name) | close(by_descriptor));
}
