// SCTP associations with several addresses and streams, authentication and reconfiguration.
// options: IP_SCTP VETH
#include "network.h"

#include <linux/sctp.h>

#define SCTP IPPROTO_SCTP

static struct pair plain, interleaved;
static int listener, hub, caller;

static void enable_extensions(void)
{
	const char *names[] = { "addip", "auth", "reconf", "intl", "prsctp", "ecn" };
	char path[64];

	for (int i = 0; i < LENGTH(names); i++) {
		sprintf(path, "/proc/sys/net/sctp/%s_enable", names[i]);
		put(path, "1");
	}
}

static void set_value(const char *label, int fd, int name, int value)
{
	set_option(label, fd, SCTP, name, &(struct sctp_assoc_value){ 0, value }, 8);
}

#define SET_VALUE(fd, name, value) set_value(#name, fd, name, value)

static int prepare(int fd, bool interleave)
{
	struct sctp_initmsg streams = { 8, 16 };
	struct sctp_authchunk data = { 0 };

	SET_TO(fd, SCTP, SCTP_INITMSG, streams);
	SET(fd, SCTP, SCTP_NODELAY, 1);
	SET_VALUE(fd, SCTP_ENABLE_STREAM_RESET, SCTP_ENABLE_STRRESET_MASK);
	if (interleave) {
		SET(fd, SCTP, SCTP_FRAGMENT_INTERLEAVE, 2);
		SET_VALUE(fd, SCTP_INTERLEAVING_SUPPORTED, 1);
	} else {
		SET_TO(fd, SCTP, SCTP_AUTH_CHUNK, data);
	}
	return fd;
}

static struct pair associate(const char *address, bool interleave)
{
	int fd = socket_in(NULL, family_of(address), SOCK_STREAM, SCTP);

	TRY(bind(fd, AT(family_of(address) == AF_INET ? "10.0.0.1" : "fd00::1", 0)));
	return join(prepare(fd, interleave), listener, address, 9000);
}

static void subscribe(int fd, int type)
{
	struct sctp_event event = { 0, type, 1 };

	SET_TO(fd, SCTP, SCTP_EVENT, event);
}

static union sctp_notification *notification(const char *label, int fd)
{
	union sctp_notification *event = (void *)inbox();

	TRY(recv(fd, event, 4096, 0));
	printf("%s: event %#x, flags %#x\n", label, event->sn_header.sn_type,
	       event->sn_header.sn_flags);
	return event;
}

static void streams(struct pair pair)
{
	for (int scheduler = SCTP_SS_RR; scheduler >= SCTP_SS_FCFS; scheduler--) {
		struct sctp_stream_value priority = { 0, 1, 3 };

		SET_VALUE(pair.client, SCTP_STREAM_SCHEDULER, scheduler);
		SET_TO(pair.client, SCTP, SCTP_STREAM_SCHEDULER_VALUE, priority);
		for (int stream = 0; stream < 3; stream++) {
			struct sctp_sndinfo info = { stream, stream == 2 ? SCTP_UNORDERED : 0, 42 };
			struct sctp_prinfo policy = { SCTP_PR_SCTP_TTL * (stream + 1), 60000 };

			TRY(send_with(pair.client, 5000, 0, NULL, 0,
				      CONTROLS(CONTROL(SCTP, SCTP_SNDINFO, info),
					       CONTROL(SCTP, SCTP_PRINFO, policy))));
		}
		for (int stream = 0; stream < 3; stream++)
			expect("stream", pair.server, 5000);
	}
	struct sctp_sndrcvinfo old = { .sinfo_stream = 7, .sinfo_flags = SCTP_SACK_IMMEDIATELY };

	SET(pair.client, SCTP, SCTP_RECVRCVINFO, 1);
	SET(pair.client, SCTP, SCTP_RECVNXTINFO, 1);
	TRY(send_with(pair.server, 300, 0, NULL, 0, CONTROLS(CONTROL(SCTP, SCTP_SNDRCV, old))));
	receive_with("peek", pair.client, MSG_PEEK);
	receive_with("with its stream", pair.client, 0);
	old.sinfo_stream = 99;
	SHOW(send_with(pair.server, 300, 0, NULL, 0, CONTROLS(CONTROL(SCTP, SCTP_SNDRCV, old))));
	pass_message("large", pair.client, pair.server, 30000);
}

static void reconfigure(void)
{
	struct pair pair = associate("10.0.0.2", false);
	int fd = pair.client;
	struct sctp_add_streams more = { 0, 0, 2 };
	struct sctp_reset_streams reset = { 0, SCTP_STREAM_RESET_OUTGOING };
	struct sctp_status status = {};

	subscribe(fd, SCTP_STREAM_RESET_EVENT);
	subscribe(fd, SCTP_STREAM_CHANGE_EVENT);
	subscribe(fd, SCTP_ASSOC_RESET_EVENT);
	SET_TO(fd, SCTP, SCTP_RESET_STREAMS, reset);
	notification("reset of streams", fd);
	SET_TO(fd, SCTP, SCTP_ADD_STREAMS, more);
	notification("more streams", fd);
	SET(fd, SCTP, SCTP_RESET_ASSOC, 0);
	notification("reset of the association", fd);
	GET_INTO(fd, SCTP, SCTP_STATUS, status);
	printf("state %d, streams %d in and %d out\n", status.sstat_state, status.sstat_instrms,
	       status.sstat_outstrms);

	// A new key at both ends, and the end of the old one.
	for (int i = 0; i < 2; i++) {
		struct { struct sctp_authkey head; char key[8]; } key = { { 0, 1, 8 }, "12345678" };

		SET_TO(i ? fd : pair.server, SCTP, SCTP_AUTH_KEY, key);
	}
	struct sctp_authkeyid old = { 0, 0 }, new = { 0, 1 };

	SET_TO(fd, SCTP, SCTP_AUTH_ACTIVE_KEY, new);
	pass_message("new key", fd, pair.server, 100);
	SET_TO(fd, SCTP, SCTP_AUTH_DEACTIVATE_KEY, old);
	SET_TO(fd, SCTP, SCTP_AUTH_DELETE_KEY, old);

	// An address is added, made the peer's primary, and removed.
	struct sctp_setpeerprim primary = {};
	struct sockaddr_in own;

	TRY(getsockname(fd, (void *)&own, &(socklen_t){ sizeof(own) }));
	own.sin_addr = ipv4("10.0.0.3");
	subscribe(pair.server, SCTP_PEER_ADDR_CHANGE);
	SET_TO(fd, SCTP, SCTP_SOCKOPT_BINDX_ADD, own);
	while (((union sctp_notification *)inbox())->sn_paddr_change.spc_state != SCTP_ADDR_ADDED &&
	       TRY(recv(pair.server, inbox(), 4096, 0)) > 0)
		;
	memcpy(&primary.sspp_addr, &own, sizeof(own));
	SET_TO(fd, SCTP, SCTP_SET_PEER_PRIMARY_ADDR, primary);
	SET_TO(fd, SCTP, SCTP_SOCKOPT_BINDX_REM, own);

	struct sctp_paddrparams path = { .spp_hbinterval = 1000, .spp_pathmaxrxt = 4,
					 .spp_flags = SPP_HB_DEMAND | SPP_HB_ENABLE | SPP_DSCP };

	memcpy(&path.spp_address, AT("10.0.0.2", 9000));
	SET_TO(fd, SCTP, SCTP_PEER_ADDR_PARAMS, path);
	restore_options("association", fd, SCTP, 0, 37);
	restore_options("association", fd, SCTP, SCTP_GET_PEER_ADDRS, SCTP_GET_LOCAL_ADDRS);
	restore_options("association", fd, SCTP, SCTP_GET_ASSOC_STATS, 133);
	close_pair(pair);
}

static void one_to_many(void)
{
	int fd = prepare(socket_in(NULL, AF_INET6, SOCK_SEQPACKET, SCTP), false);
	struct sctp_sndinfo all = { .snd_flags = SCTP_SENDALL }, end = { .snd_flags = SCTP_ABORT };
	struct linger abort_on_close = { .l_onoff = 1 };

	SHOW(sendto(caller, pattern(), 3000, 0, AT("10.0.0.2", 9001)));
	expect("long-lived", hub, 3000);
	TRY(send_with(caller, 200, 0, NULL, 0, CONTROLS(CONTROL(SCTP, SCTP_SNDINFO, all))));
	expect("to all", hub, 200);

	// Data sets up an association, which then moves to a socket of its own and is aborted.
	subscribe(fd, SCTP_ASSOC_CHANGE);
	SET(fd, SCTP, SCTP_AUTOCLOSE, 600);
	TRY(bind(fd, AT("fd00::1", 0)));
	SHOW(sendto(fd, pattern(), 100, 0, AT("fd00::2", 9001)));
	sctp_peeloff_arg_t peel = { notification("up", fd)->sn_assoc_change.sac_assoc_id };

	expect("first data", hub, 100);
	GET(fd, SCTP, SCTP_GET_ASSOC_NUMBER);
	GET_INTO(fd, SCTP, SCTP_SOCKOPT_PEELOFF, peel);
	pass_message("peeled off", peel.sd, hub, 2000);
	// A shutdown would hold the port for a while.
	SET_TO(peel.sd, SOL_SOCKET, SO_LINGER, abort_on_close);
	close(peel.sd);
	SHOW(sendto(fd, pattern(), 100, 0, AT("fd00::2", 9001)));
	end.snd_assoc_id = notification("up", fd)->sn_assoc_change.sac_assoc_id;
	expect("second association", hub, 100);
	TRY(send_with(fd, 4, 0, AT("fd00::2", 9001), CONTROLS(CONTROL(SCTP, SCTP_SNDINFO, end))));
	notification("aborted", fd);
	subscribe(fd, SCTP_SEND_FAILED_EVENT);
	SHOW(sendto(fd, pattern(), 100, 0, AT("fd00::2", 9002)));
	notification("nobody listens", fd);
	restore_options("endpoint", fd, SCTP, 0, 37);
	restore_options("endpoint", fd, SCTP, SCTP_GET_ASSOC_STATS, 133);
	close(fd);
}

void make(void)
{
	sh("modprobe sctp; peer_up; ip address add 10.0.0.3/24 dev veth0;"
	   "ip -n peer address add 10.0.0.4/24 dev veth1");
	enable_extensions();
	enter_net("peer");
	enable_extensions();
	put("/proc/sys/net/sctp/udp_port", "9899");
	enter_net(NULL);
	put("/proc/sys/net/sctp/udp_port", "9899");
	listener = prepare(socket_in("peer", AF_INET6, SOCK_STREAM, SCTP), true);
	TRY(bind(listener, AT("10.0.0.2", 9000)));
	TRY(setsockopt(listener, SCTP, SCTP_SOCKOPT_BINDX_ADD, AT("fd00::2", 9000)));
	TRY(setsockopt(listener, SCTP, SCTP_SOCKOPT_BINDX_ADD, AT("10.0.0.4", 9000)));
	TRY(listen(listener, 8));
	plain = associate("10.0.0.2", false);
	interleaved = associate("fd00::2", true);
	hub = bound("peer", SOCK_SEQPACKET, SCTP, "::", 9001);
	TRY(listen(hub, 8));

	// This association runs inside UDP.
	struct sctp_udpencaps inside = { .sue_port = htons(9899) };

	caller = prepare(socket_in(NULL, AF_INET, SOCK_SEQPACKET, SCTP), false);
	SET_TO(caller, SCTP, SCTP_REMOTE_UDP_ENCAPS_PORT, inside);
	TRY(setsockopt(caller, SCTP, SCTP_SOCKOPT_CONNECTX, AT("10.0.0.2", 9001)));
}

void use(void)
{
	streams(plain);
	streams(interleaved);
	reconfigure();
	one_to_many();

	struct pair pair = associate("fd00::2", false);

	subscribe(pair.server, SCTP_SHUTDOWN_EVENT);
	TRY(shutdown(pair.client, SHUT_WR));
	notification("shutdown", pair.server);
	close_pair(pair);
	sh("in_peer ss -HSlnie | grep -c ^LISTEN; quietly ss -Sanie; quietly cat /proc/net/sctp/*;"
	   "rewrite-settings /proc/sys/net/sctp");
}

void destroy(void)
{
	close_pair(plain);
	close_pair(interleaved);
	close(caller);
	close(hub);
	close(listener);
	put("/proc/sys/net/sctp/udp_port", "0");
	sh("peer_down");
}
