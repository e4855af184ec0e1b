// A TPM whose commands this process answers, a PPS source, the real-time clock and /dev's basics.
// options: TCG_VTPM_PROXY PPS_CLIENT_LDISC RTC_INTF_DEV
#include "steps.h"

#include <arpa/inet.h>
#include <glob.h>
#include <linux/pps.h>
#include <linux/random.h>
#include <linux/rtc.h>
#include <linux/vtpm_proxy.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/random.h>

enum { GET_CAPABILITY = 0x17a, GET_RANDOM = 0x17b };
static struct vtpm_proxy_new_dev tpm = {VTPM_PROXY_FLAG_TPM2};
static int direct, managed, master, line, pulses;
static pthread_t chip;

// A TPM 2.0 that knows one command, has no PCR banks, and succeeds in everything.
static void *be_a_chip(void *unused)
{
	for (uint8_t asked[4096]; read(tpm.fd, asked, sizeof asked) > 0;) {
		uint8_t answer[64] = {0x80, 1};
		int command = asked[8] << 8 | asked[9], size = 10;
		if (command == GET_RANDOM) {
			answer[11] = asked[11] % 33, size = 12 + answer[11];
			fill(answer + 12, answer[11], 1);
		} else if (command == GET_CAPABILITY) {
			int kind = answer[14] = asked[13];
			answer[18] = kind == 2 || kind == 6;
			size = 19 + (kind == 6 ? 8 : kind == 2 ? 4 : 0);
			if (kind == 6)
				memcpy(answer + 19, asked + 14, 4), answer[26] = 1;
			if (kind == 2)
				answer[21] = GET_RANDOM >> 8, answer[22] = GET_RANDOM & 0xff;
		}
		answer[5] = size;
		TRY(write(tpm.fd, answer, size));
	}
	return NULL;
}

static int pulse_source_of(const char *terminal)
{
	int found = -1;
	glob_t all;

	if (glob("/sys/class/pps/pps*", 0, NULL, &all))
		return -1;
	for (int i = 0; i < all.gl_pathc; i++)
		if (!strcmp(contents(text("%s/path", all.gl_pathv[i])), text("%s\n", terminal)))
			found = open(text("/dev/%s", basename(all.gl_pathv[i])), O_RDWR);
	globfree(&all);
	return found;
}

void make(void)
{
	int number;

	sh("modprobe tpm_vtpm_proxy");
	int control = TRY(open("/dev/vtpmx", O_RDWR));
	TRY(ioctl(control, VTPM_PROXY_IOC_NEW_DEV, &tpm));
	close(control);
	pthread_create(&chip, NULL, be_a_chip, NULL);
	UNTIL((managed = open(text("/dev/tpmrm%u", tpm.tpm_num), O_RDWR)) >= 0);
	direct = TRY(open(text("/dev/tpm%u", tpm.tpm_num), O_RDWR | O_NONBLOCK));

	master = TRY(posix_openpt(O_RDWR | O_NOCTTY));
	TRY(unlockpt(master) | ioctl(master, TIOCGPTN, &number));
	line = TRY(open(ptsname(master), O_RDWR | O_NOCTTY));
	TRY(ioctl(line, TIOCSETD, &(int){18}));
	pulses = TRY(pulse_source_of(text("/dev/pts%d", number)));
}

static void clock_chip(void)
{
	int lock = TRY(open("/dev/rtc.lock", O_RDWR | O_CREAT, 0600));
	struct rtc_wkalrm alarm = {1};
	unsigned long value;

	// The clock can be open only once.
	TRY(flock(lock, LOCK_EX));
	int clock = TRY(open("/dev/rtc0", O_RDONLY));
	SHOW(ioctl(clock, RTC_RD_TIME, &alarm.time));
	alarm.time.tm_hour = (alarm.time.tm_hour + 2) % 24;
	SHOW(ioctl(clock, RTC_ALM_SET, &alarm.time) | ioctl(clock, RTC_AIE_ON));
	SHOW(ioctl(clock, RTC_WKALM_RD, &alarm) ?: alarm.enabled);
	SHOW(ioctl(clock, RTC_AIE_OFF));
	SHOW(ioctl(clock, RTC_IRQP_SET, 64) ?: ioctl(clock, RTC_IRQP_READ, &value) ?: value);
	SHOW(ioctl(clock, RTC_PIE_ON) ?: read_fully(clock, &value, 8) ? value & 0xff : 0);
	close(clock), close(lock);
}

void use(void)
{
	const char *basics[] = {"/dev/null", "/dev/zero", "/dev/full", "/dev/urandom"};
	int chips[] = {direct, managed}, modes;
	struct pps_fdata last = {0};
	struct pps_kparams settings;
	char buffer[5000];

	EACH(device, chips) {
		SHOW(write(*device, "\x80\1\0\0\0\x0c\0\0\1\x7b\0\x10", 12));
		SHOW(read_fully(*device, buffer, 10) + read_fully(*device, buffer + 10, 18));
		SHOW(digest(buffer, 28));
	}
	SHOW(write(managed, "\x80\1\0\0\0\x0a\0\0\1\x7c", 10) > 0 ? read(managed, buffer, 99) : -1);
	SHOW(write(direct, "\x80\1", 2));
	SHOW(open(text("/dev/tpm%u", tpm.tpm_num), O_RDWR));
	printf("%s", contents(text("/sys/class/tpm/tpm%u/tpm_version_major", tpm.tpm_num)));

	SHOW(ioctl(pulses, PPS_GETCAP, &modes) ?: modes);
	SHOW(ioctl(pulses, PPS_GETPARAMS, &settings));
	settings.mode = PPS_CAPTUREASSERT | PPS_OFFSETASSERT;
	SHOW(ioctl(pulses, PPS_SETPARAMS, &settings));
	SHOW(ioctl(pulses, PPS_FETCH, &last) ?: last.info.assert_sequence);
	last.timeout.nsec = 8000000;
	SHOW(ioctl(pulses, PPS_FETCH, &last));
	clock_chip();
	EACH(path, basics) {
		int device = TRY(open(*path, O_RDWR));
		printf("%s: %ld read", *path, read(device, buffer, 200));
		printf(", write %s\n", outcome(write(device, buffer, 200)));
		close(device);
	}
	SHOW(getrandom(buffer, 256, GRND_NONBLOCK));
}

void destroy(void)
{
	SHOW(close(pulses) | close(line) | close(master) | close(direct) | close(managed));
	pthread_cancel(chip);
	pthread_join(chip, NULL);
	SHOW(close(tpm.fd));
}
