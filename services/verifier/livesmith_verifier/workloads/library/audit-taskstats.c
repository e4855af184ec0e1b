// Audit rules and their records, task statistics, and process events, all over netlink.
// options: AUDITSYSCALL TASKSTATS PROC_EVENTS
#include "steps.h"

#include <linux/audit.h>
#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/genetlink.h>
#include <linux/taskstats.h>
#include <sys/msg.h>
#include <sys/xattr.h>

static int audit;
static union {
	struct nlmsghdr header;
	char bytes[9000];
} answer;
static struct {
	struct audit_rule_data data;
	char strings[256];
} rule;

static void send_message(int socket, int type, int flags, const void *body, int size)
{
	struct nlmsghdr header = {NLMSG_LENGTH(size), type, NLM_F_REQUEST | flags};

	TRY(writev(socket, (struct iovec[]){{&header, sizeof header}, {(void *)body, size}}, 2));
}

// The next message's type, or -1.
static int receive(int socket)
{
	long size = readable(socket) ? recv(socket, &answer, sizeof answer - 1, 0) : -1;

	answer.bytes[size > 0 ? size : 0] = 0;
	return size > 0 ? answer.header.nlmsg_type : -1;
}

static int request(int type, const void *body, int size)
{
	send_message(audit, type, NLM_F_ACK, body, size);
	for (int got = 0; got != NLMSG_ERROR;)
		if ((got = receive(audit)) < 0)
			return -1;
	errno = -*(int *)NLMSG_DATA(&answer);
	return errno > 0 ? -1 : 0;
}

static void field(int name, int comparison, int value, const char *string)
{
	int i = rule.data.field_count++;

	rule.data.fields[i] = name, rule.data.fieldflags[i] = comparison;
	rule.data.values[i] = string ? strlen(string) : value;
	rule.data.buflen += sprintf(rule.strings + rule.data.buflen, "%s", string ?: "");
}

static int send_rule(int type)
{
	field(AUDIT_FILTERKEY, AUDIT_EQUAL, 0, ID);
	int result = request(type, &rule, sizeof rule.data + rule.data.buflen);
	memset(&rule, 0, sizeof rule);
	return result;
}

static void new_rule(int list, int action)
{
	rule.data.flags = list, rule.data.action = action;
	memset(rule.data.mask, 0xff, sizeof rule.data.mask);
}

// Every rule names the instance's own user or files.
static void change_rules(int how)
{
	const char *paths[] = {text("/work/%s/watched/file", ID), text("/work/%s/tree", ID), "/bin/true"};
	int kinds[] = {AUDIT_WATCH, AUDIT_DIR, AUDIT_EXE};

	for (int i = 0; i < 3; i++) {
		new_rule(AUDIT_FILTER_EXIT, AUDIT_ALWAYS);
		field(AUDIT_UID, AUDIT_EQUAL, ORDINARY_USER, NULL);
		field(kinds[i], AUDIT_EQUAL, 0, paths[i]);
		field(i < 2 ? AUDIT_PERM : AUDIT_EXIT, AUDIT_EQUAL, i < 2 ? 15 : -EXDEV, NULL);
		TRY(send_rule(how));
	}
	int calls[] = {SYS_execve, SYS_kill, SYS_msgctl, SYS_bind, SYS_pipe2};
	rule.data.flags = AUDIT_FILTER_EXIT, rule.data.action = AUDIT_ALWAYS;
	EACH(call, calls)
		rule.data.mask[AUDIT_WORD(*call)] |= AUDIT_BIT(*call);
	field(AUDIT_ARCH, AUDIT_EQUAL, AUDIT_ARCH_X86_64, NULL);
	field(AUDIT_LOGINUID, AUDIT_EQUAL, ORDINARY_USER, NULL);
	field(AUDIT_EGID, AUDIT_GREATER_THAN, 0, NULL);
	field(AUDIT_FIELD_COMPARE, AUDIT_EQUAL, AUDIT_COMPARE_UID_TO_EUID, NULL);
	field(AUDIT_SUCCESS, AUDIT_EQUAL, 1, NULL);
	TRY(send_rule(how));
	new_rule(AUDIT_FILTER_USER, AUDIT_NEVER);
	field(AUDIT_UID, AUDIT_EQUAL, ORDINARY_USER, NULL);
	TRY(send_rule(how));
}

static void show_rule_count(void)
{
	int count = 0, length = strlen(ID);

	send_message(audit, AUDIT_LIST_RULES, 0, NULL, 0);
	while (receive(audit) == AUDIT_LIST_RULES) {
		struct audit_rule_data *listed = NLMSG_DATA(&answer);
		count += listed->buflen >= length && !memcmp(listed->buf + listed->buflen - length, ID, length);
	}
	printf("%d rules\n", count);
}

static void be_audited(void)
{
	int pipes[2];

	put("/proc/self/loginuid", "%d", ORDINARY_USER);
	become_ordinary_user();
	close(TRY(creat("watched/file", 0600)));
	TRY(rename("watched/file", "tree/moved"));
	TRY(symlink("moved", "tree/link"));
	TRY(chmod("tree/link", 0644));
	TRY(unlink("tree/link") | unlink("tree/moved"));
	TRY(pipe2(pipes, 0) | kill(getpid(), SIGCONT));
	TRY(msgctl(msgget(IPC_PRIVATE, 0600), IPC_RMID, NULL));
	TRY(bind(socket(AF_INET, SOCK_DGRAM, 0), &(struct sockaddr){AF_INET}, 16));
	execl("/bin/true", "true", "an argument", NULL);
}

static int subscribed(int protocol, int group)
{
	int listener = TRY(socket(AF_NETLINK, SOCK_RAW, protocol));

	TRY(bind(listener, (void *)&(struct sockaddr_nl){AF_NETLINK, .nl_groups = group}, 12));
	TRY(setsockopt(listener, SOL_SOCKET, SO_RCVBUFFORCE, &(int){1 << 21}, 4));
	return listener;
}

static void auditing(void)
{
	int log = subscribed(NETLINK_AUDIT, AUDIT_NLGRP_READLOG), type, ours = 0;
	char key[32], end[32], line[2048] = "";

	sprintf(key, "key=\"%s\"", ID), sprintf(end, "end of %s.", ID);
	in_child(be_audited);
	TRY(request(AUDIT_USER, end, strlen(end) + 1));
	while ((type = receive(log)) >= 0 && !strstr(NLMSG_DATA(&answer), end)) {
		char *record = NLMSG_DATA(&answer);
		if (type == AUDIT_SYSCALL && strstr(record, key) && ours++ < 50)
			strcat(line, text(" %d", atoi(strstr(record, "syscall=") + 8)));
	}
	printf("audited calls:%s\n", line);
	close(log);
	show_rule_count();
	send_message(audit, AUDIT_GET, 0, NULL, 0);
	SHOW(receive(audit) == AUDIT_GET ? ((struct audit_status *)NLMSG_DATA(&answer))->enabled : -2);
}

static void ask(int socket, int family, int command, int attribute, const void *value, int size)
{
	struct {
		struct genlmsghdr header;
		struct nlattr attribute;
		char value[16];
	} body = {{command, 1}, {NLA_HDRLEN + size, attribute}};

	memcpy(body.value, value, size);
	send_message(socket, family, 0, &body, 8 + NLA_ALIGN(size));
}

// The statistics follow two headers, an outer attribute and the one with the process's ID.
#define STATISTICS ((struct taskstats *)(answer.bytes + NLMSG_HDRLEN + GENL_HDRLEN + 4 + 8 + 4))

static void statistics_and_events(void)
{
	int generic = subscribed(NETLINK_GENERIC, 0), events = subscribed(NETLINK_CONNECTOR, CN_IDX_PROC);
	struct {
		struct cn_msg header;
		int operation;
	} listen = {{{CN_IDX_PROC, CN_VAL_PROC}, .len = 4}, PROC_CN_MCAST_LISTEN};
	struct proc_event *event = (void *)((struct cn_msg *)NLMSG_DATA(&answer))->data;
	int self = getpid(), seen = 0;

	ask(generic, GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_NAME, "TASKSTATS", 10);
	receive(generic);
	struct nlattr *name = (void *)(answer.bytes + NLMSG_HDRLEN + GENL_HDRLEN);
	int family = *(uint16_t *)((char *)name + NLA_ALIGN(name->nla_len) + NLA_HDRLEN);
	TRY(prctl(PR_SET_NAME, "counted") | setpriority(PRIO_PROCESS, 0, 3));
	ask(generic, family, TASKSTATS_CMD_GET, TASKSTATS_CMD_ATTR_TGID, &self, 4);
	SHOW(receive(generic) == family);
	ask(generic, family, TASKSTATS_CMD_GET, TASKSTATS_CMD_ATTR_PID, &self, 4);
	SHOW(receive(generic) == family);
	printf("%.16s at nice %d\n", STATISTICS->ac_comm, STATISTICS->ac_nice);
	ask(generic, family, TASKSTATS_CMD_GET, TASKSTATS_CMD_ATTR_REGISTER_CPUMASK, "0-1", 4);
	send_message(events, NLMSG_DONE, 0, &listen, sizeof listen);
	pid_t child = fork();
	if (!child)
		_exit(setsid() < 0 || prctl(PR_SET_NAME, "brief") || setgid(5) || setuid(5) ? 1 : 7);
	reap(child);
	while (receive(generic) == family && STATISTICS->ac_pid != child)
		continue;
	printf("%.16s of user %d ended with %#x\n", STATISTICS->ac_comm, STATISTICS->ac_uid,
	       STATISTICS->ac_exitcode);
	while (!(seen & PROC_EVENT_EXIT) && receive(events) >= 0)
		if (event->event_data.exit.process_pid == child)
			seen |= event->what;
	printf("events %#x\n", seen);
	ask(generic, family, TASKSTATS_CMD_GET, TASKSTATS_CMD_ATTR_DEREGISTER_CPUMASK, "0-1", 4);
	listen.operation = PROC_CN_MCAST_IGNORE;
	send_message(events, NLMSG_DONE, 0, &listen, sizeof listen);
}

void make(void)
{
	struct audit_status on = {AUDIT_STATUS_ENABLED, 1};
	int initial = TRY(open("/proc/1/ns/net", O_RDONLY));

	// Audit records and process events are sent only there.
	TRY(setns(initial, CLONE_NEWNET));
	umask(0);
	// Rules that give the same path share one watched tree, even across mount namespaces.
	TRY(mkdir(ID, 0755));
	TRY(chdir(ID));
	TRY(mkdir("watched", 0777) | mkdir("tree", 0777));
	audit = subscribed(NETLINK_AUDIT, 0);
	SHOW(request(AUDIT_SET, &on, sizeof on));
	change_rules(AUDIT_ADD_RULE);
}

void use(void)
{
	auditing();
	in_child(statistics_and_events);
}

void destroy(void)
{
	change_rules(AUDIT_DEL_RULE);
	show_rule_count();
}
