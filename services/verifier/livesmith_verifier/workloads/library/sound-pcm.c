// Sound through ALSA's loopback card: PCM streams, the mixer's controls, and timers.
// options: SND_ALOOP SND_HRTIMER
#include "steps.h"

#include <sound/asound.h>

enum { PERIOD = 1024, FRAMES = 4 * PERIOD, SUBSTREAMS = 8 };
static int card, control, playback, capture;

static int stream(const char *name, int substream)
{
	TRY(ioctl(control, SNDRV_CTL_IOCTL_PCM_PREFER_SUBDEVICE, &substream));
	return open(text("/dev/snd/pcmC%d%s", card, name), O_RDWR | O_NONBLOCK);
}

static void configure(int fd)
{
	int exact[][2] = {{SNDRV_PCM_HW_PARAM_CHANNELS, 2}, {SNDRV_PCM_HW_PARAM_RATE, 48000},
			  {SNDRV_PCM_HW_PARAM_PERIOD_SIZE, PERIOD}, {SNDRV_PCM_HW_PARAM_PERIODS, 4}};
	struct snd_pcm_hw_params hardware = {.rmask = ~0, .masks = {
		{{1 << SNDRV_PCM_ACCESS_RW_INTERLEAVED}}, {{1 << SNDRV_PCM_FORMAT_S16_LE}}, {{1}}}};
	// A stream neither starts by itself, nor stops when a slow machine falls behind.
	struct snd_pcm_sw_params software = {.period_step = 1, .avail_min = PERIOD,
					     .start_threshold = 1L << 40, .stop_threshold = ~0UL >> 1};

	EACH(interval, hardware.intervals)
		interval->max = ~0;
	EACH(pair, exact)
		hardware.intervals[**pair - SNDRV_PCM_HW_PARAM_FIRST_INTERVAL] =
			(struct snd_interval){(*pair)[1], (*pair)[1]};
	TRY(ioctl(fd, SNDRV_PCM_IOCTL_HW_REFINE, &hardware));
	TRY(ioctl(fd, SNDRV_PCM_IOCTL_HW_PARAMS, &hardware));
	TRY(ioctl(fd, SNDRV_PCM_IOCTL_SW_PARAMS, &software));
	TRY(ioctl(fd, SNDRV_PCM_IOCTL_PREPARE));
}

void make(void)
{
	char link[32] = "";
	int substream = 0;

	sh("modprobe --all snd-aloop snd-hrtimer");
	TRY(readlink("/proc/asound/Loopback", link, sizeof link - 1));
	card = atoi(link + strlen("card"));
	control = TRY(open(text("/dev/snd/controlC%d", card), O_RDWR));
	// The card is shared, so this takes its first cable that is free.
	while ((playback = stream("D0p", substream)) < 0 && substream < SUBSTREAMS - 1)
		substream++;
	capture = TRY(stream("D1c", substream));
	configure(playback), configure(capture);
}

static int state(int fd)
{
	struct snd_pcm_status status = {};

	return ioctl(fd, SNDRV_PCM_IOCTL_STATUS_EXT, &status) ?: status.state;
}

static void play(void)
{
	static uint32_t tone[FRAMES], heard[PERIOD];
	struct snd_xferi out = {.buf = tone, .frames = FRAMES}, in = {.buf = heard, .frames = PERIOD};
	struct snd_pcm_sync_ptr pointers = {SNDRV_PCM_SYNC_PTR_APPL | SNDRV_PCM_SYNC_PTR_AVAIL_MIN};

	memset(tone, 0x5a, sizeof tone);
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_WRITEI_FRAMES, &out) ?: out.result);
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_SYNC_PTR, &pointers) ?: pointers.c.control.appl_ptr);
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_LINK, capture));
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_START) ?: state(capture));
	SHOW(readable(capture) ? ioctl(capture, SNDRV_PCM_IOCTL_READI_FRAMES, &in) ?: in.result : 0);
	printf("heard %#x\n", heard[PERIOD / 2]);
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_PAUSE, 1) ?: state(playback));
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_PAUSE, 0) ?: state(playback));
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_DROP) ?: state(capture));
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_UNLINK));
	SHOW(ioctl(playback, SNDRV_PCM_IOCTL_HW_FREE) | ioctl(capture, SNDRV_PCM_IOCTL_HW_FREE));
	configure(playback), configure(capture);
}

static void controls(void)
{
	struct snd_ctl_elem_info volume = {{.iface = SNDRV_CTL_ELEM_IFACE_MIXER}, SNDRV_CTL_ELEM_TYPE_INTEGER,
					   SNDRV_CTL_ELEM_ACCESS_READWRITE, 2, .value.integer.max = 100};
	struct snd_ctl_elem_id ids[4];
	struct snd_ctl_elem_list list = {.space = LENGTH(ids), .pids = ids};
	int fd = TRY(open(text("/dev/snd/controlC%d", card), O_RDWR));
	struct snd_ctl_event event;

	SHOW(ioctl(fd, SNDRV_CTL_IOCTL_ELEM_LIST, &list) ?: list.used);
	EACH(id, ids) {
		struct snd_ctl_elem_info info = {*id};

		TRY(ioctl(fd, SNDRV_CTL_IOCTL_ELEM_INFO, &info));
		printf("%s: type %d\n", info.id.name, info.type);
	}
	sprintf((char *)volume.id.name, "%s Volume", ID);
	TRY(ioctl(fd, SNDRV_CTL_IOCTL_SUBSCRIBE_EVENTS, &(int){1}));
	SHOW(ioctl(fd, SNDRV_CTL_IOCTL_ELEM_ADD, &volume));
	struct snd_ctl_elem_value level = {volume.id, .value.integer.value = {30, 70}}, back = {volume.id};
	SHOW(ioctl(fd, SNDRV_CTL_IOCTL_ELEM_WRITE, &level));
	SHOW(ioctl(control, SNDRV_CTL_IOCTL_ELEM_WRITE, &level));
	SHOW(ioctl(fd, SNDRV_CTL_IOCTL_ELEM_UNLOCK, &volume.id));
	SHOW(ioctl(control, SNDRV_CTL_IOCTL_ELEM_READ, &back) ?: back.value.integer.value[1]);
	SHOW(read_fully(fd, &event, sizeof event));
	SHOW(ioctl(fd, SNDRV_CTL_IOCTL_ELEM_REMOVE, &volume.id));
	close(fd);
}

static void timer(int device)
{
	struct snd_timer_select which = {{SNDRV_TIMER_CLASS_GLOBAL, 0, -1, device}};
	struct snd_timer_params every = {SNDRV_TIMER_PSFLG_AUTO, device ? 4000000 : 1};
	int fd = TRY(open("/dev/snd/timer", O_RDONLY));
	struct snd_timer_status status;
	struct snd_timer_read tick;

	TRY(ioctl(fd, SNDRV_TIMER_IOCTL_SELECT, &which));
	TRY(ioctl(fd, SNDRV_TIMER_IOCTL_PARAMS, &every));
	TRY(ioctl(fd, SNDRV_TIMER_IOCTL_START));
	SHOW(read_fully(fd, &tick, sizeof tick));
	SHOW(ioctl(fd, SNDRV_TIMER_IOCTL_PAUSE) ?: ioctl(fd, SNDRV_TIMER_IOCTL_CONTINUE));
	SHOW(ioctl(fd, SNDRV_TIMER_IOCTL_STATUS, &status) ?: ioctl(fd, SNDRV_TIMER_IOCTL_STOP));
	close(fd);
}

void use(void)
{
	play();
	controls();
	timer(SNDRV_TIMER_GLOBAL_SYSTEM), timer(SNDRV_TIMER_GLOBAL_HRTIMER);
}

void destroy(void)
{
	SHOW(close(playback) | close(capture) | close(control));
}
