// A Wi-Fi station that scans, joins an access point with WPA2, sends, and leaves again.
// options: MAC80211_HWSIM CRYPTO_CCM CRYPTO_CMAC PACKET
// packages: iw wpasupplicant
#include "wireless.h"

#define STATE "is() { wpa_cli -p /run/wpa -i $1 status 2>&1 | grep -q wpa_state=$2; }; "
#define CLIENT "in_peer wpa_cli -p /run/wpa -i wlan1 "

static void configure(const char *path, const char *role)
{
	put(path, "ctrl_interface=/run/wpa\np2p_disabled=1\nfreq_list=2412\nnetwork={\nssid=\"test\"\n"
	    "proto=RSN\nkey_mgmt=WPA-PSK\npairwise=CCMP\ngroup=CCMP\nieee80211w=1\npsk=%064d\n%s\n}\n", 1, role);
}

void make(void)
{
	radios_up("managed");
	configure("ap.conf", "mode=2\nfrequency=2412");
	configure("station.conf", "scan_freq=2412");
	sh(STATE "wpa_supplicant -B -P /work/ap.pid -i wlan0 -c ap.conf &>/dev/null; await is wlan0 COMPLETED\n"
	   "in_peer wpa_supplicant -B -P /work/station.pid -i wlan1 -c station.conf &>/dev/null\n"
	   "await is wlan1 COMPLETED");
}

void use(void)
{
	sh("traffic tcp:10.0.0.2 udp:10.0.0.2\n"
	   "iw wlan0 station dump | grep -E 'Station|authorized|MFP'\n"
	   "in_peer iw wlan1 scan dump | grep -E '^BSS|SSID:|freq:' | sort -u\n"
	   "in_peer iw wlan1 set power_save on; in_peer iw wlan1 set power_save off\n"
	   "in_peer iw wlan1 cqm rssi -70 5; quietly iw wlan0 survey dump");
	sh(STATE CLIENT "disconnect; await is wlan1 DISCONNECTED\n"
	   CLIENT "reconnect; await is wlan1 COMPLETED\n"
	   "admitted() { iw wlan0 station dump | grep -q 'authorized:.*yes'; }; await admitted");
}

void destroy(void)
{
	sh("for side in station ap; do kill $(<$side.pid); await test ! -e $side.pid; done");
	radios_down();
}
