// What the workloads of Wi-Fi share: two simulated radios that hear only each other.
#pragma once
#include "netlink.h"

// From the driver's own header, which is not installed.
enum { HWSIM_NEW_RADIO = 4, HWSIM_DEL_RADIO = 5, HWSIM_RADIO_NAME = 17 };

static inline void tell_radio(int command, char side)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	char name[32];

	snprintf(name, sizeof name, "%s%c", ID, side);
	generic_start(generic_family(fd, "MAC80211_HWSIM"), command, 0);
	text_attribute(HWSIM_RADIO_NAME, name);
	TRY(talk(fd));
	close(fd);
}

// Radio ${ID}a has wlan0 with 10.0.0.1 here, and ${ID}b has wlan1 with 10.0.0.2 in `peer`.
static inline void radios_up(const char *type)
{
	sh("modprobe mac80211_hwsim radios=0");
	tell_radio(HWSIM_NEW_RADIO, 'a'), tell_radio(HWSIM_NEW_RADIO, 'b');
	sh("ip netns add peer; iw phy ${ID}b set netns name peer\n"
	   "iw wlan0 set type %1$s; in_peer iw wlan1 set type %1$s\n"
	   "ip link set wlan0 address 02:00:00:00:aa:01 up; ip address add 10.0.0.1/24 dev wlan0\n"
	   "ip -n peer link set wlan1 address 02:00:00:00:aa:02 up\n"
	   "ip -n peer address add 10.0.0.2/24 dev wlan1", type);
}

static inline void radios_down(void)
{
	enter_net("peer");
	tell_radio(HWSIM_DEL_RADIO, 'b');
	enter_net(NULL);
	tell_radio(HWSIM_DEL_RADIO, 'a');
	sh("peer_down");
}
