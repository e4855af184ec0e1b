// Two Wi-Fi radios in an 802.11s mesh, with its paths, its settings and a monitor.
// options: MAC80211_HWSIM MAC80211_MESH
// packages: iw
#include "wireless.h"

void make(void)
{
	radios_up("mp");
	sh("iw wlan0 mesh join test freq 2412 HT20 beacon-interval 200\n"
	   "in_peer iw wlan1 mesh join test freq 2412 HT20 beacon-interval 200\n"
	   "linked() { \"$@\" station dump | grep -q ESTAB; }\n"
	   "await linked iw wlan0; await linked in_peer iw wlan1");
}

void use(void)
{
	sh("iw phy ${ID}a interface add watch type monitor flags control otherbss; ip link set watch up\n"
	   "traffic tcp:10.0.0.2 udp:10.0.0.2\n"
	   "iw wlan0 station dump | grep -E 'Station|plink'\n"
	   "iw wlan0 mpath new 02:00:00:00:aa:09 next_hop 02:00:00:00:aa:02\n"
	   "iw wlan0 mpath dump | awk 'NR > 1 { print $1, $2 }' | sort\n"
	   "iw wlan0 mpath del 02:00:00:00:aa:09; iw wlan0 mpp dump >/dev/null\n"
	   "iw wlan0 set mesh_param mesh_ttl=9; iw wlan0 get mesh_param mesh_ttl\n"
	   "(($(</sys/class/net/watch/statistics/rx_packets))) && echo the monitor saw frames\n"
	   "iw watch del");
}

void destroy(void)
{
	sh("iw wlan0 mesh leave; in_peer iw wlan1 mesh leave");
	radios_down();
}
