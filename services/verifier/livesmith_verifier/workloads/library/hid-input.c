// Keyboards, mice and a touch screen made with uhid, and their input, evdev and hidraw devices.
// options: UHID HID_GENERIC HIDRAW INPUT_EVDEV
#include "steps.h"

#include <glob.h>
#include <linux/hidraw.h>
#include <linux/input.h>
#include <linux/uhid.h>
#include <pthread.h>

// Report 1 is a keyboard with LEDs, 2 a mouse, 3 media keys, and 4 the battery and a setting.
static const uint8_t desktop[] = {
	5, 1, 9, 6, 0xa1, 1, 0x85, 1, 5, 7, 0x19, 0xe0, 0x29, 0xe7, 0x15, 0, 0x25, 1, 0x75, 1, 0x95, 8,
	0x81, 2, 0x19, 0, 0x29, 0x65, 0x25, 0x65, 0x75, 8, 0x95, 3, 0x81, 0, 5, 8, 0x19, 1, 0x29, 3,
	0x25, 1, 0x75, 1, 0x95, 3, 0x91, 2, 0x95, 5, 0x91, 1, 0xc0,
	5, 1, 9, 2, 0xa1, 1, 0x85, 2, 9, 1, 0xa1, 0, 5, 9, 0x19, 1, 0x29, 8, 0x95, 8, 0x81, 2, 0xa4,
	5, 1, 9, 0x30, 9, 0x31, 9, 0x38, 0x15, 0x81, 0x25, 0x7f, 0x75, 8, 0x95, 3, 0x81, 6, 0xb4, 0xc0, 0xc0,
	5, 12, 9, 1, 0xa1, 1, 0x85, 3, 0x19, 0, 0x2a, 0x3c, 2, 0x26, 0x3c, 2, 0x75, 16, 0x95, 2, 0x81, 0,
	0x85, 4, 5, 6, 9, 0x20, 0x25, 100, 0x75, 8, 0x95, 1, 0xb1, 2, 6, 0, 0xff, 9, 1, 0x95, 3, 0xb1, 2,
	0xc0,
};
// One finger in each report: whether it touches, its number, its place, and how many there are.
static const uint8_t touch_screen[] = {
	5, 13, 9, 4, 0xa1, 1, 0x85, 1, 9, 0x22, 0xa1, 2, 9, 0x42, 0x15, 0, 0x25, 1, 0x75, 8, 0x95, 1,
	0x81, 2, 9, 0x51, 0x25, 9, 0x81, 2, 5, 1, 0x25, 100, 0x55, 0x0e, 0x65, 0x11, 0x35, 0, 0x45, 50,
	9, 0x30, 0x81, 2, 9, 0x31, 0x81, 2, 0xc0, 5, 13, 9, 0x54, 0x81, 2, 0x85, 4, 9, 0x55, 0x25, 5,
	0xb1, 2, 9, 0x52, 0x95, 3, 0xb1, 2, 0xc0,
};
static struct device {
	const char *driver;
	int bus, vendor, product;
	int uhid, raw, events[8], event_count;
	char name[32];
	pthread_t thread;
} standing[] = {
	{"hid-generic", BUS_USB, 0x1209, 1}, {"hid-multitouch", BUS_I2C, 0x1209, 2},
}, of_vendors[] = {
	{"hid-apple", BUS_BLUETOOTH, 0x5ac, 0x239}, {"hid-microsoft", BUS_BLUETOOTH, 0x45e, 0x701},
	{"hid-a4tech", BUS_USB, 0x9da, 6}, {"hid-cherry", BUS_USB, 0x46a, 0x23},
	{"hid-magicmouse", BUS_BLUETOOTH, 0x5ac, 0x30d},
};

// Answers the kernel's requests for reports, as a device would.
static void *answer_requests(void *argument)
{
	struct device *device = argument;

	for (struct uhid_event asked, answer; read(device->uhid, &asked, sizeof asked) > 0;) {
		if (asked.type == UHID_GET_REPORT)
			answer = (struct uhid_event){UHID_GET_REPORT_REPLY, .u.get_report_reply = {
				asked.u.get_report.id, 0, 5, {asked.u.get_report.rnum, 5, 1, 2, 3}}};
		else if (asked.type == UHID_SET_REPORT)
			answer = (struct uhid_event){UHID_SET_REPORT_REPLY,
						     .u.set_report_reply = {asked.u.set_report.id}};
		else
			continue;
		TRY(write(device->uhid, &answer, sizeof answer));
	}
	return NULL;
}

static int find_folder(struct device *device, char *folder)
{
	glob_t all;
	int found = 0;

	if (glob(text("/sys/bus/hid/drivers/*/*:%04X:%04X.*", device->vendor, device->product), 0,
		 NULL, &all))
		return 0;
	for (int i = 0; i < all.gl_pathc && !found; i++)
		found = !!strstr(contents(text("%s/uevent", strcpy(folder, all.gl_pathv[i]))),
				 text("HID_NAME=%s\n", device->name));
	globfree(&all);
	// The hidraw node is made last.
	return found && !glob(text("%s/hidraw/*", folder), 0, NULL, &all);
}

static void plug(struct device *device, const char *role)
{
	struct uhid_event event = {UHID_CREATE2, .u.create2 = {.bus = device->bus,
				   .vendor = device->vendor, .product = device->product}};
	int touch = device->bus == BUS_I2C;
	char folder[256] = "";
	glob_t nodes;

	sprintf(device->name, "%s %s", ID, role);
	strcpy((char *)event.u.create2.name, device->name);
	event.u.create2.rd_size = touch ? sizeof touch_screen : sizeof desktop;
	memcpy(event.u.create2.rd_data, touch ? touch_screen : desktop, event.u.create2.rd_size);
	device->uhid = TRY(open("/dev/uhid", O_RDWR));
	TRY(write(device->uhid, &event, sizeof event));
	pthread_create(&device->thread, NULL, answer_requests, device);
	UNTIL(find_folder(device, folder));
	device->event_count = 0;
	if (glob(text("%s/input/*/event*", folder), 0, NULL, &nodes))
		return;
	// Grabbing keeps the keys from the console.
	for (int i = 0; i < nodes.gl_pathc; i++) {
		int node = TRY(open(text("/dev/input/%s", basename(nodes.gl_pathv[i])), O_RDWR | O_NONBLOCK));
		TRY(ioctl(device->events[device->event_count++] = node, EVIOCGRAB, 1));
	}
	glob(text("%s/hidraw/*", folder), 0, NULL, &nodes);
	UNTIL((device->raw = open(text("/dev/%s", basename(*nodes.gl_pathv)), O_RDWR | O_NONBLOCK)) >= 0);
	printf("%s: %d input devices\n", device->driver, device->event_count);
	contents(text("/sys/kernel/debug/hid/%s/rdesc", basename(folder)));
	contents(text("%s/modalias", folder));
}

static void unplug(struct device *device)
{
	struct input_event event;

	TRY(write(device->uhid, &(struct uhid_event){UHID_DESTROY}, sizeof(struct uhid_event)));
	pthread_cancel(device->thread);
	pthread_join(device->thread, NULL);
	SHOW(read(device->events[0], &event, sizeof event));
	while (device->event_count)
		close(device->events[--device->event_count]);
	close(device->raw), close(device->uhid);
}

static void report(struct device *device, const char *bytes)
{
	struct uhid_event event = {UHID_INPUT2, .u.input2.size = 5 + (device->bus == BUS_I2C)};
	char raw[16];

	memcpy(event.u.input2.data, bytes, 5);
	event.u.input2.data[5] = 1;
	// While a driver is still being bound, reports are dropped.
	UNTIL(write(device->uhid, &event, sizeof event) > 0 && read(device->raw, raw, sizeof raw) > 0);
}

static int by_text(const void *left, const void *right)
{
	return strcmp(left, right);
}

static void show_events(struct device *device)
{
	char lines[8][512] = {""};
	struct input_event event;

	for (int i = 0; i < device->event_count; i++)
		while (read(device->events[i], &event, sizeof event) > 0)
			if (event.type && event.type <= EV_ABS && event.code != ABS_MT_TRACKING_ID &&
			    (event.type != EV_KEY || event.value != 2) && strlen(lines[i]) < 480)
				strcat(lines[i], text(" %d:%d=%d", event.type, event.code, event.value));
	qsort(lines, device->event_count, sizeof *lines, by_text);
	for (int i = 0; i < device->event_count; i++)
		printf("%s:%s\n", device->driver, lines[i]);
}

static void drive(struct device *device)
{
	const char *typing[] = {"\1\2\4\5\0", "\1\0\x3a\0\0", "\1\0\0\0\0", "\2\1\5\xfb\1", "\2\0\0\0\0",
				"\3\xe9\0\0\0", "\3\0\0\0\0"};
	const char *touching[] = {"\1\1\0\x10\x20", "\1\1\0\x11\x21", "\1\0\0\x11\x21"};

	if (device->bus == BUS_I2C)
		EACH(bytes, touching)
			report(device, *bytes);
	else
		EACH(bytes, typing)
			report(device, *bytes);
	show_events(device);
}

void make(void)
{
	sh("modprobe --quiet --all evdev hid-{generic,multitouch,apple,microsoft,a4tech,cherry,magicmouse}");
	EACH(device, standing)
		plug(device, "standing");
	// The first touch sets the position, which is reported only when it changes.
	report(&standing[1], "\1\1\0\1\1"), report(&standing[1], "\1\0\0\1\1");
	show_events(&standing[1]);
}

static void queries(struct device *keyboard, struct device *screen)
{
	struct hidraw_report_descriptor descriptor = {sizeof desktop};
	struct input_keymap_entry mapping = {INPUT_KEYMAP_BY_INDEX, .index = 12};
	struct input_event light = {.type = EV_LED, .code = LED_CAPSL, .value = 1};
	int keys = keyboard->events[0], touches = screen->events[0], slots[8] = {ABS_MT_POSITION_X};
	struct input_absinfo axis;
	char buffer[128] = {4};

	SHOW(ioctl(keyboard->raw, HIDIOCGRDESC, &descriptor) ?: memcmp(descriptor.value, desktop, sizeof desktop));
	SHOW(digest(buffer, ioctl(keyboard->raw, HIDIOCGFEATURE(5), buffer)));
	SHOW(ioctl(keyboard->raw, HIDIOCSFEATURE(5), buffer));
	SHOW(ioctl(keyboard->raw, HIDIOCGRAWINFO, buffer) ?: digest(buffer, 8));
	SHOW(write(keyboard->raw, "\1\2", 2));
	SHOW(digest(buffer, ioctl(touches, EVIOCGBIT(EV_ABS, sizeof buffer), buffer)));
	SHOW(ioctl(touches, EVIOCGABS(ABS_MT_POSITION_X), &axis) ?: axis.maximum);
	SHOW(ioctl(touches, EVIOCSABS(ABS_MT_POSITION_X), &axis));
	SHOW(ioctl(touches, EVIOCGMTSLOTS(sizeof slots), slots) ?: slots[1]);
	SHOW(digest(buffer, ioctl(touches, EVIOCGKEY(sizeof buffer), buffer)));
	SHOW(ioctl(touches, EVIOCSCLOCKID, &(int){CLOCK_MONOTONIC}));
	printf("key map: %s\n", outcome(ioctl(keys, EVIOCGKEYCODE_V2, &mapping) ?:
					ioctl(keys, EVIOCSKEYCODE_V2, &mapping)));
	for (; light.value >= 0; light.value--)
		TRY(write(keys, &light, sizeof light));
	SHOW(!strstr(contents("/proc/bus/input/devices"), "Handlers"));
}

void use(void)
{
	EACH(device, standing)
		drive(device);
	queries(&standing[0], &standing[1]);
	EACH(device, of_vendors) {
		plug(device, "brief");
		drive(device);
		unplug(device);
	}
}

void destroy(void)
{
	EACH(device, standing)
		unplug(device);
}
