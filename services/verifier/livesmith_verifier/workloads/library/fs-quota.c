// Disk quotas on ext4: limits, usage, transfers, grace times, and both kinds of quota file.
// options: EXT4_FS QUOTA QFMT_V2 BLK_DEV_LOOP
// packages: e2fsprogs quota
#include "workload.h"
#include <linux/dqblk_xfs.h>
#include <linux/quota.h>
#include <sys/wait.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static char block[4096];

// The second file system keeps its quotas in files that can be seen.
static const char *tops[] = { "hidden", "visible" };

static long quota(const char *top, int command, int type, int id, void *argument)
{
	int fd = open(top, O_PATH), error;
	long result = syscall(SYS_quotactl_fd, fd, QCMD((unsigned)command, type), id, argument);

	error = errno;
	close(fd);
	errno = error;
	return result;
}

static void limit(const char *top, int type, int id, int kilobytes, int inodes)
{
	struct if_dqblk limits = {
		.dqb_bhardlimit = kilobytes, .dqb_bsoftlimit = kilobytes / 2,
		.dqb_ihardlimit = inodes, .dqb_isoftlimit = inodes / 2, .dqb_valid = QIF_LIMITS,
	};

	TRY(quota(top, Q_SETQUOTA, type, id, &limits));
}

static void list(const char *top, int type)
{
	struct if_nextdqblk next;

	for (int id = 1; !TRY(quota(top, Q_GETNEXTQUOTA, type, id, &next)); id = next.dqb_id + 1)
		printf("%u: %llu bytes of %llu kB, %llu inodes of %llu, in grace: %d\n",
		       next.dqb_id, next.dqb_curspace, next.dqb_bhardlimit, next.dqb_curinodes,
		       next.dqb_ihardlimit, next.dqb_btime != 0);
}

void make(void)
{
	sh("mkdir hidden visible\n"
	   "quietly mkfs.ext4 -q -b 1024 -O quota hidden.img 8M\n"
	   "quietly mkfs.ext4 -q -b 1024 visible.img 8M\n"
	   "mount -o loop,usrquota,grpquota hidden.img hidden\n"
	   "mount -o loop,usrjquota=aquota.user,grpjquota=aquota.group,jqfmt=vfsv0 "
	   "visible.img visible\n"
	   "quotacheck -cugm -F vfsv0 /work/visible; quotaon /work/visible");
	for (int i = 0; i < 2; i++) {
		TRY(chmod(tops[i], 0777));
		for (int id = 1000; id < 100000000; id *= 9)
			limit(tops[i], USRQUOTA, id, 32, 4);
		limit(tops[i], GRPQUOTA, 2000, 8, 0);
	}
}

static void exceed(const char *top)
{
	int directory = TRY(open(top, O_PATH)), fd, blocks = 0;
	struct fs_quota_statv state = { .qs_version = FS_QSTATV_VERSION1 };
	struct if_dqinfo info = { .dqi_bgrace = 3600, .dqi_valid = IIF_BGRACE };
	struct fs_disk_quota usage;

	// Root may go over a limit, so another user writes.
	fd = TRY(openat(directory, "file", O_RDWR | O_CREAT, 0666));
	TRY(fchown(fd, 1000, 0));
	if (!fork()) {
		TRY(setuid(1000));
		while (blocks < 100 && TRY(write(fd, block, sizeof(block))) > 0)
			blocks++;
		SHOW(blocks);
		_exit(0);
	}
	wait(NULL);
	TRY(fsync(fd));
	list(top, USRQUOTA);
	SHOW(fchown(fd, 4242, 2000));
	list(top, GRPQUOTA);
	TRY(quota(top, Q_XGETQUOTA, USRQUOTA, 4242, &usage));
	SHOW(usage.d_bcount);
	close(fd);
	TRY(unlinkat(directory, "file", 0));
	close(directory);

	TRY(quota(top, Q_SETINFO, USRQUOTA, 0, &info));
	TRY(quota(top, Q_GETINFO, USRQUOTA, 0, &info));
	SHOW(info.dqi_bgrace);
	TRY(quota(top, Q_GETFMT, USRQUOTA, 0, &blocks));
	SHOW(blocks);
	TRY(quota(top, Q_XGETQSTATV, USRQUOTA, 0, &state));
	SHOW(state.qs_flags);
	TRY(quota(top, Q_SYNC, USRQUOTA, 0, NULL));
}

void use(void)
{
	int enforcement = FS_QUOTA_GDQ_ENFD;

	exceed(tops[0]);
	exceed(tops[1]);
	SHOW(quota("hidden", Q_XQUOTAOFF, GRPQUOTA, 0, &enforcement));
	SHOW(quota("hidden", Q_XQUOTAON, GRPQUOTA, 0, &enforcement));
	sh("mount -o remount,ro visible; mount -o remount,rw visible");
}

void destroy(void)
{
	SHOW(quota("visible", Q_QUOTAOFF, USRQUOTA, 0, NULL));
	sh("umount hidden visible; quietly e2fsck -fn hidden.img");
}
