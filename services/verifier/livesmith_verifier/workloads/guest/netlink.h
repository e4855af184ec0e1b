// Builds netlink requests, one at a time, for interfaces that no small tool drives.
#pragma once
#include "network.h"

#include <linux/genetlink.h>
#include <linux/netlink.h>

static union {
	struct nlmsghdr header;
	char bytes[8192];
} request;

// The first message of the last answer.
static union {
	struct nlmsghdr header;
	char bytes[32768];
} answer;

static inline void *request_add(const void *data, int size)
{
	char *end = request.bytes + request.header.nlmsg_len;

	if (size)
		memcpy(end, data, size);
	request.header.nlmsg_len += NLMSG_ALIGN(size);
	return end;
}

static inline void request_start(int type, int flags, const void *body, int size)
{
	memset(&request, 0, sizeof(request));
	request.header = (struct nlmsghdr){ NLMSG_HDRLEN, type, NLM_F_REQUEST | NLM_F_ACK | flags };
	request_add(body, size);
}

static inline void generic_start(int family, int command, int flags)
{
	request_start(family, flags, &(struct genlmsghdr){ command, 1 }, GENL_HDRLEN);
}

static inline struct nlattr *attribute(int type, const void *data, int size)
{
	struct nlattr *added = request_add(&(struct nlattr){ NLA_HDRLEN + size, type }, NLA_HDRLEN);

	request_add(data, size);
	return added;
}

#define ATTRIBUTE(type, kind, ...) attribute(type, &(kind){ __VA_ARGS__ }, sizeof(kind))

static inline void text_attribute(int type, const char *text)
{
	attribute(type, text, strlen(text) + 1);
}

static inline struct nlattr *nest_start(int type)
{
	return attribute(type | NLA_F_NESTED, NULL, 0);
}

static inline void nest_end(struct nlattr *nest)
{
	nest->nla_len = request.bytes + request.header.nlmsg_len - (char *)nest;
}

// Sends the request. Gives the number of messages in the answer, or -1 with errno set.
static inline int talk(int fd)
{
	static char bytes[sizeof(answer)] __attribute__((aligned(8)));
	int count = 0;

	if (send(fd, &request, request.header.nlmsg_len, 0) < 0)
		return -1;
	for (;;) {
		int size = recv(fd, bytes, sizeof(bytes), 0);

		if (size < 0)
			return -1;
		for (struct nlmsghdr *each = (void *)bytes; NLMSG_OK(each, size);
		     each = NLMSG_NEXT(each, size)) {
			if (each->nlmsg_type == NLMSG_ERROR || each->nlmsg_type == NLMSG_DONE) {
				int status = *(int *)NLMSG_DATA(each);

				errno = -status;
				return status < 0 ? -1 : count;
			}
			if (!count++)
				memcpy(&answer, each, each->nlmsg_len);
		}
	}
}

static inline void tell(const char *label, int fd)
{
	int count = talk(fd);

	if (count < 0)
		printf("%s: %s\n", label, strerrorname_np(errno));
	else
		printf("%s: done, %d answers\n", label, count);
}

// The payload of an attribute among those that fill `size` bytes, or NULL.
static inline void *find_attribute(void *start, int size, int type)
{
	for (struct nlattr *each = start; (char *)each + NLA_HDRLEN <= (char *)start + size;
	     each = (void *)((char *)each + NLA_ALIGN(each->nla_len)))
		if ((each->nla_type & NLA_TYPE_MASK) == type)
			return each + 1;
	return NULL;
}

static inline int payload_size(void *payload)
{
	return ((struct nlattr *)payload)[-1].nla_len - NLA_HDRLEN;
}

static inline void *generic_answer(int type)
{
	int headers = NLMSG_HDRLEN + GENL_HDRLEN;

	return find_attribute(answer.bytes + headers, answer.header.nlmsg_len - headers, type);
}

static inline int generic_family(int fd, const char *name)
{
	generic_start(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, 0);
	text_attribute(CTRL_ATTR_FAMILY_NAME, name);
	return TRY(talk(fd)) == 1 ? *(uint16_t *)generic_answer(CTRL_ATTR_FAMILY_ID) : 0;
}

// The number of a family's multicast group, by its position in the family, from 1.
static inline int generic_group(int fd, const char *name, int position)
{
	void *groups = generic_family(fd, name) ? generic_answer(CTRL_ATTR_MCAST_GROUPS) : NULL;
	void *group = groups ? find_attribute(groups, payload_size(groups), position) : NULL;

	return group ? *(int *)find_attribute(group, payload_size(group), CTRL_ATTR_MCAST_GRP_ID) : 0;
}
