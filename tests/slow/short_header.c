/*
 * Does a raw socket take an IPv4 header that says it is shorter than 20 bytes?
 * Exits 1 if so, 0 if the kernel answers EINVAL, and 2 on anything else. It sends only to loopback.
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <sys/socket.h>

static int sends(int sock, unsigned int words)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct iphdr header = { .version = 4, .ihl = words, .ttl = 1, .daddr = to.sin_addr.s_addr };

	return sendto(sock, &header, sizeof(header), 0, (struct sockaddr *)&to, sizeof(to)) > 0;
}

int main(void)
{
	int sock = socket(AF_INET, SOCK_RAW, IPPROTO_RAW);

	if (sock < 0 || !sends(sock, 5))
		return 2;
	if (sends(sock, 4))
		return 1;
	return errno == EINVAL ? 0 : 2;
}
