// The connection multiplexor, which carries framed messages over several TCP connections.
// options: AF_KCM BPF_SYSCALL
#include "network.h"

#include <linux/bpf.h>
#include <linux/kcm.h>

#define LANES 2

static struct pair muxes, lanes[LANES];
static int listener, parser;

// Every message starts as the pattern does, so its length is fixed instead of in a header.
#define MESSAGE 3000

static int load_parser(void)
{
	struct bpf_insn code[] = { { BPF_ALU64 | BPF_MOV | BPF_K, .imm = MESSAGE }, { BPF_JMP | BPF_EXIT } };
	union bpf_attr program = { .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = LENGTH(code),
				   .insns = (uintptr_t)code, .license = (uintptr_t)"GPL" };

	return TRY(syscall(SYS_bpf, BPF_PROG_LOAD, &program, sizeof(program)));
}

static struct pair add_lane(struct pair to)
{
	struct pair lane = stream_pair(0, listener, "127.0.0.1", 7000);

	TRY(ioctl(to.client, SIOCKCMATTACH, &(struct kcm_attach){ lane.client, parser }));
	TRY(ioctl(to.server, SIOCKCMATTACH, &(struct kcm_attach){ lane.server, parser }));
	return lane;
}

static struct pair new_muxes(int type)
{
	return (struct pair){ socket_in(NULL, AF_KCM, type, KCMPROTO_CONNECTED),
			      socket_in(NULL, AF_KCM, type, KCMPROTO_CONNECTED) };
}

void make(void)
{
	listener = listening(NULL, 0, "127.0.0.1", 7000);
	parser = load_parser();
	muxes = new_muxes(SOCK_DGRAM);
	for (int i = 0; i < LANES; i++)
		lanes[i] = add_lane(muxes);
}

void use(void)
{
	struct kcm_clone clone;

	pass_message("whole", muxes.client, muxes.server, MESSAGE);
	TRY(send(muxes.server, pattern(), 1000, MSG_MORE));
	TRY(send(muxes.server, pattern() + 1000, MESSAGE - 1000, 0));
	judge("peek", recv(muxes.client, inbox(), 100, MSG_PEEK));
	SHOW(recv(muxes.client, inbox(), 100, MSG_TRUNC));
	for (int i = 0; i < 4; i++)
		TRY(send(muxes.client, pattern(), MESSAGE, i < 3 ? MSG_BATCH : 0));
	for (int i = 0; i < 4; i++)
		expect("batch", muxes.server, MESSAGE);

	// A clone takes the messages while the first socket declines them.
	TRY(ioctl(muxes.server, SIOCKCMCLONE, &clone));
	OPTION(muxes.server, SOL_KCM, KCM_RECV_DISABLE, 1);
	pass_message("to a clone", muxes.client, patient(clone.fd), MESSAGE);
	OPTION(muxes.server, SOL_KCM, KCM_RECV_DISABLE, 0);
	close(clone.fd);
	SHOW(ioctl(muxes.client, SIOCKCMATTACH, &(struct kcm_attach){ lanes[0].client, parser }));

	struct pair brief = new_muxes(SOCK_SEQPACKET), lane = add_lane(brief);

	TRY(send(brief.client, pattern(), MESSAGE, MSG_EOR));
	splice_in("splice", brief.server, MESSAGE);
	TRY(send(brief.client, pattern(), 100, 0));
	SHOW(ioctl(brief.client, SIOCKCMUNATTACH, &(struct kcm_unattach){ lane.client }));
	close_pair(lane);
	close_pair(brief);
	SHOW(lines_with("/proc/net/kcm", "psock-") >= 2 * LANES);
	SHOW(lines_with("/proc/net/kcm_stats", "MUX"));
}

void destroy(void)
{
	close_pair(muxes);
	for (int i = 0; i < LANES; i++)
		close_pair(lanes[i]);
	close(listener);
	close(parser);
}
