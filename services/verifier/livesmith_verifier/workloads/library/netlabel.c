// CIPSO and CALIPSO domains, their mappings, and packets that carry their labels.
// options: NETLABEL VETH
// packages: netlabel-tools
#include "network.h"

// Domains are global to the kernel, so each instance has ten numbers of its own.
#define DOMAIN(number) (1000 + 10 * N + number)

static struct pair four, six;

static void control(const char *commands)
{
	sh("d=%d; while read -r line; do in_initial_net netlabelctl $line; done <<END |\n%s\nEND\n"
	   "sed \"s/$d/D/g\"", DOMAIN(0) / 10, commands);
}

// Each kind of tag holds level 1 and categories 1 and 2.
static void cipso(int domain, int tag)
{
	unsigned char option[16] = { 134, tag == 1 ? 11 : 14, 0, 0, domain >> 8, domain, tag,
				     tag == 1 ? 5 : 8, 0, 1, tag == 1 ? 0x60 : 0, tag == 5 ? 2 : 1, 0,
				     tag == 5 ? 1 : 2 };
	struct control controls[] = { { SOL_IP, IP_RETOPTS, option, option[1] }, {} };

	if (SHOW(send_with(four.client, 100, 0, NULL, 0, controls)) > 0)
		receive_with("CIPSO", four.server, 0);
}

static void calipso(int domain)
{
	unsigned char header[16] = { 0, 1, 7, 12, 0, 0, domain >> 8, domain, 1, 1, 0, 0, 0x60 };
	uint16_t check = 0xffff;

	for (int i = 2; i < 16; i++) {
		check ^= header[i];
		for (int bit = 0; bit < 8; bit++)
			check = check >> 1 ^ (check & 1 ? 0x8408 : 0);
	}
	header[10] = ~check;
	header[11] = ~check >> 8;
	TRY(send_with(six.client, 100, 0, NULL, 0, CONTROLS(CONTROL(SOL_IPV6, IPV6_HOPOPTS, header))));
	receive_with("CALIPSO", six.server, 0);
}

void make(void)
{
	sh("peer_up");
	control("cipso add pass doi:${d}0 tags:1,2,5\n"
		"cipso add trans doi:${d}1 tags:1 levels:0=0,1=1 categories:0=0,1=1,2=2\n"
		"calipso add pass doi:${d}0\n"
		"map add domain:$ID protocol:cipso,${d}0");
	four = (struct pair){ connected(SOCK_DGRAM, 0, "10.0.0.2", 7),
			      bound("peer", SOCK_DGRAM, 0, "10.0.0.2", 7) };
	six = (struct pair){ connected(SOCK_DGRAM, 0, "fd00::2", 7),
			     bound("peer", SOCK_DGRAM, 0, "fd00::2", 7) };
	SET(four.server, SOL_IP, IP_RECVOPTS, 1);
	SET(six.server, SOL_IPV6, IPV6_RECVHOPOPTS, 1);
}

void use(void)
{
	cipso(DOMAIN(0), 1);
	cipso(DOMAIN(0), 2);
	cipso(DOMAIN(0), 5);
	cipso(DOMAIN(1), 1);
	cipso(DOMAIN(1), 2);
	calipso(DOMAIN(0));
	control("cipso list doi:${d}1\n"
		"calipso list doi:${d}0\n"
		"cipso add local doi:${d}2\n"
		"calipso add pass doi:${d}2\n"
		"map add domain:$ID-brief address:10.9.0.0/16 protocol:cipso,${d}2\n"
		"map add domain:$ID-brief address:fd09::/64 protocol:calipso,${d}2");
	sh("for table in map cipso calipso unlbl; do quietly in_initial_net netlabelctl $table list; done");
	control("map del domain:$ID-brief\ncipso del doi:${d}2\ncalipso del doi:${d}2");
}

void destroy(void)
{
	close_pair(four);
	close_pair(six);
	control("map del domain:$ID\ncipso del doi:${d}0\ncipso del doi:${d}1\ncalipso del doi:${d}0");
	sh("peer_down");
}
