// Two Wi-Fi radios in an ad hoc network, with scans, the radios' settings and further interfaces.
// options: MAC80211_HWSIM
// packages: iw
#include "wireless.h"

#define JOIN "ibss join test 2412 HT20 fixed-freq 02:00:00:00:aa:ff"

void make(void)
{
	radios_up("ibss");
	sh("iw wlan0 " JOIN "; in_peer iw wlan1 " JOIN "\n"
	   "met() { \"$@\" station dump | grep -q 'authorized:.*yes'; }\n"
	   "await met iw wlan0; await met in_peer iw wlan1");
}

void use(void)
{
	sh("traffic tcp:10.0.0.2 udp:10.0.0.2\n"
	   "iw wlan0 station dump | grep Station; iw wlan0 info | grep -E 'ssid|type|channel'\n"
	   "iw wlan0 scan freq 2412 2437 ssid test | grep -E 'SSID:|freq:' | sort -u\n"
	   "iw phy ${ID}a info | grep -c Band; quietly iw reg get; quietly cat /proc/net/wireless");
	sh("for setting in 'rts 500' 'rts off' 'retry short 5 long 5' 'txpower fixed 1000' 'txpower auto'\n"
	   "do iw phy ${ID}a set $setting; done\n"
	   "iw wlan0 set bitrates legacy-2.4 1 2 11; iw wlan0 set bitrates\n"
	   "iw phy ${ID}a interface add spare type managed; iw spare set type monitor\n"
	   "iw spare info | grep type; iw spare del");
}

void destroy(void)
{
	sh("iw wlan0 ibss leave; in_peer iw wlan1 ibss leave");
	radios_down();
}
