// Game pads made with uinput: their evdev and joystick devices, and force feedback.
// options: INPUT_UINPUT INPUT_EVDEV INPUT_JOYDEV
#include "steps.h"

#include <glob.h>
#include <linux/joystick.h>
#include <linux/uinput.h>
#include <pthread.h>

static struct pad { int maker, events, joystick; } standing;

static int node(const char *device, const char *kind)
{
	glob_t found;
	int fd;

	if (glob(text("/sys/class/input/%s/%s*", device, kind), 0, NULL, &found))
		return -1;
	fd = open(text("/dev/input/%s", basename(*found.gl_pathv)), O_RDWR | O_NONBLOCK);
	globfree(&found);
	return fd;
}

static struct pad plug(void)
{
	long abilities[][2] = {{UI_SET_EVBIT, EV_KEY}, {UI_SET_EVBIT, EV_ABS}, {UI_SET_EVBIT, EV_FF},
			       {UI_SET_KEYBIT, BTN_SOUTH}, {UI_SET_FFBIT, FF_RUMBLE}};
	struct pad pad = {TRY(open("/dev/uinput", O_RDWR))};
	char name[32] = "";

	EACH(ability, abilities)
		TRY(ioctl(pad.maker, (*ability)[0], (*ability)[1]));
	TRY(ioctl(pad.maker, UI_ABS_SETUP, &(struct uinput_abs_setup){ABS_X, {0, -100, 100}}));
	TRY(ioctl(pad.maker, UI_SET_PHYS, ID));
	TRY(ioctl(pad.maker, UI_DEV_SETUP, &(struct uinput_setup){{BUS_VIRTUAL, 1, 1}, "pad", 2}));
	TRY(ioctl(pad.maker, UI_DEV_CREATE));
	TRY(ioctl(pad.maker, UI_GET_SYSNAME(sizeof name), name));
	pad.events = TRY(node(name, "event")), pad.joystick = TRY(node(name, "js"));
	return pad;
}

static void unplug(struct pad pad)
{
	SHOW(ioctl(pad.maker, UI_DEV_DESTROY));
	SHOW(read(pad.joystick, &(struct js_event){}, sizeof(struct js_event)));
	close(pad.events), close(pad.joystick), close(pad.maker);
}

static void steer(struct pad pad)
{
	struct js_event moved;
	struct js_corr correction;
	uint8_t axes[ABS_CNT];

	while (read(pad.joystick, &moved, sizeof moved) > 0)
		continue;
	for (int down = 1; down >= 0; down--) {
		struct input_event report[] = {{.type = EV_KEY, BTN_SOUTH, down}, {.type = EV_ABS, ABS_X, 50 * down}, {}};

		TRY(write(pad.maker, report, sizeof report));
	}
	for (struct input_event event; read(pad.events, &event, sizeof event) > 0;)
		if (event.type == EV_KEY || event.type == EV_ABS)
			printf("event %d:%d=%d\n", event.type, event.code, event.value);
	while (read(pad.joystick, &moved, sizeof moved) > 0)
		printf("joystick %d:%d=%d\n", moved.type, moved.number, moved.value);
	SHOW(ioctl(pad.joystick, JSIOCGCORR, &correction) ?: ioctl(pad.joystick, JSIOCSCORR, &correction));
	SHOW(ioctl(pad.joystick, JSIOCGAXMAP, axes) < 0 ? -1 : ioctl(pad.joystick, JSIOCSAXMAP, axes));
}

// Takes one effect and erases it, as a pad would.
static void *serve_effect(void *argument)
{
	int maker = *(int *)argument;

	for (struct input_event asked; read_fully(maker, &asked, sizeof asked);) {
		struct uinput_ff_upload upload = {asked.value};
		struct uinput_ff_erase erase = {asked.value};

		if (asked.type == EV_UINPUT && asked.code == UI_FF_UPLOAD)
			TRY(ioctl(maker, UI_BEGIN_FF_UPLOAD, &upload) ?: ioctl(maker, UI_END_FF_UPLOAD, &upload));
		if (asked.type == EV_UINPUT && asked.code == UI_FF_ERASE) {
			TRY(ioctl(maker, UI_BEGIN_FF_ERASE, &erase) ?: ioctl(maker, UI_END_FF_ERASE, &erase));
			break;
		}
	}
	return NULL;
}

static void rumble(struct pad pad)
{
	struct ff_effect effect = {FF_RUMBLE, -1, .replay.length = 10, .u.rumble = {1000, 2000}};
	struct input_event start = {.type = EV_FF, .value = 1};
	pthread_t device;

	pthread_create(&device, NULL, serve_effect, &pad.maker);
	SHOW(ioctl(pad.events, EVIOCSFF, &effect) ?: effect.id);
	SHOW(write(pad.events, &start, sizeof start));
	SHOW(ioctl(pad.events, EVIOCRMFF, effect.id));
	pthread_join(device, NULL);
}

void make(void)
{
	sh("modprobe --all uinput evdev joydev");
	standing = plug();
}

void use(void)
{
	struct pad brief = plug();

	steer(standing), rumble(standing);
	steer(brief), rumble(brief);
	unplug(brief);
}

void destroy(void)
{
	unplug(standing);
}
