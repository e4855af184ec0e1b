// MIDI through ALSA's sequencer: ports, subscriptions, a queue, and a virtual raw MIDI device.
// options: SND_SEQUENCER SND_VIRMIDI
#include "steps.h"

#include <sound/asound.h>

#include <sound/asequencer.h>

static struct client { int fd; struct snd_seq_addr address; } player, recorder;
static struct snd_seq_queue_info queue;

static struct client new_client(void)
{
	struct client client = {TRY(open("/dev/snd/seq", O_RDWR))};
	struct snd_seq_port_info port = {.name = "port", .type = SNDRV_SEQ_PORT_TYPE_MIDI_GENERIC,
		.capability = SNDRV_SEQ_PORT_CAP_READ | SNDRV_SEQ_PORT_CAP_SUBS_READ |
			      SNDRV_SEQ_PORT_CAP_WRITE | SNDRV_SEQ_PORT_CAP_SUBS_WRITE};
	int number;

	TRY(ioctl(client.fd, SNDRV_SEQ_IOCTL_CLIENT_ID, &number));
	port.addr.client = number;
	TRY(ioctl(client.fd, SNDRV_SEQ_IOCTL_CREATE_PORT, &port));
	client.address = port.addr;
	return client;
}

static int subscription(long request, struct snd_seq_addr from, struct snd_seq_addr to)
{
	return ioctl(player.fd, request, &(struct snd_seq_port_subscribe){from, to});
}

static void emit(struct snd_seq_event event)
{
	event.source = player.address;
	if (event.type == SNDRV_SEQ_EVENT_NOTEON)
		event.dest.client = SNDRV_SEQ_ADDRESS_SUBSCRIBERS;
	TRY(write(player.fd, &event, sizeof event));
}

static void note(int pitch, int on_queue, int tick)
{
	emit((struct snd_seq_event){SNDRV_SEQ_EVENT_NOTEON, SNDRV_SEQ_TIME_MODE_REL, .queue = on_queue,
				    .time.tick = tick, .data.note = {0, pitch, 100}});
}

static void run_queue(int order)
{
	emit((struct snd_seq_event){order, .queue = SNDRV_SEQ_QUEUE_DIRECT, .data.queue.queue = queue.queue});
}

static void show_note(struct client client)
{
	struct snd_seq_event event = {};

	while (read_fully(client.fd, &event, sizeof event) && event.type == SNDRV_SEQ_EVENT_PORT_SUBSCRIBED)
		continue;
	printf("event %d, pitch %d\n", event.type, event.data.note.note);
}

void make(void)
{
	sh("modprobe --all snd-seq snd-virmidi");
	player = new_client(), recorder = new_client();
	SHOW(subscription(SNDRV_SEQ_IOCTL_SUBSCRIBE_PORT, player.address, recorder.address));
	queue.owner = player.address.client;
	SHOW(ioctl(player.fd, SNDRV_SEQ_IOCTL_CREATE_QUEUE, &queue));
}

static void scheduled(void)
{
	struct snd_seq_queue_tempo tempo = {queue.queue, 100000, 96};
	struct snd_seq_queue_status status = {queue.queue};

	SHOW(ioctl(player.fd, SNDRV_SEQ_IOCTL_SET_QUEUE_TEMPO, &tempo));
	run_queue(SNDRV_SEQ_EVENT_START), run_queue(SNDRV_SEQ_EVENT_STOP);
	note(64, queue.queue, 20), note(62, queue.queue, 10), note(65, queue.queue, 1 << 24);
	SHOW(ioctl(player.fd, SNDRV_SEQ_IOCTL_GET_QUEUE_STATUS, &status) ?: status.events);
	run_queue(SNDRV_SEQ_EVENT_CONTINUE);
	show_note(recorder), show_note(recorder);
	run_queue(SNDRV_SEQ_EVENT_STOP);
	SHOW(ioctl(player.fd, SNDRV_SEQ_IOCTL_REMOVE_EVENTS, &(struct snd_seq_remove_events){SNDRV_SEQ_REMOVE_OUTPUT}));
}

// The device is shared, so instances take turns at it.
static void raw_midi(void)
{
	struct snd_seq_client_info each = {-1};
	struct snd_rawmidi_params buffer = {SNDRV_RAWMIDI_STREAM_INPUT, 8192, 1};
	struct client listener = new_client();
	uint8_t bytes[3] = {};

	while (!TRY(ioctl(player.fd, SNDRV_SEQ_IOCTL_QUERY_NEXT_CLIENT, &each)) && !strstr(each.name, "Virtual Raw"))
		continue;
	struct snd_seq_addr port = {each.client};
	int raw = TRY(open(text("/dev/snd/midiC%dD0", each.card), O_RDWR));

	TRY(lockf(raw, F_LOCK, 0));
	SHOW(ioctl(raw, SNDRV_RAWMIDI_IOCTL_PARAMS, &buffer));
	SHOW(subscription(SNDRV_SEQ_IOCTL_SUBSCRIBE_PORT, port, listener.address));
	SHOW(write(raw, "\x90\x45\x40", 3));
	show_note(listener);
	SHOW(subscription(SNDRV_SEQ_IOCTL_SUBSCRIBE_PORT, player.address, port));
	// Asking for input is what starts it.
	poll(&(struct pollfd){raw, POLLIN}, 1, 0);
	note(70, SNDRV_SEQ_QUEUE_DIRECT, 0);
	show_note(recorder);
	read_fully(raw, bytes, 3);
	printf("raw: %x %x %x\n", bytes[0], bytes[1], bytes[2]);
	SHOW(subscription(SNDRV_SEQ_IOCTL_UNSUBSCRIBE_PORT, player.address, port));
	SHOW(ioctl(raw, SNDRV_RAWMIDI_IOCTL_DRAIN, &(int){SNDRV_RAWMIDI_STREAM_OUTPUT}));
	close(listener.fd), close(raw);
}

void use(void)
{
	note(60, SNDRV_SEQ_QUEUE_DIRECT, 0);
	show_note(recorder);
	scheduled();
	raw_midi();
	SHOW(!strstr(contents("/proc/asound/seq/clients"), "Connecting To"));
}

void destroy(void)
{
	SHOW(ioctl(player.fd, SNDRV_SEQ_IOCTL_DELETE_QUEUE, &queue));
	close(recorder.fd), close(player.fd);
}
