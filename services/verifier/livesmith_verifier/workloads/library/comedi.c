// Comedi's simulated board, configured, read by instructions, and streamed from by commands.
// options: COMEDI COMEDI_TEST
#include "steps.h"

#include <linux/comedi.h>

enum { INPUT, OUTPUT, BOARDS = 16 };
static int board;

static int attach(int to)
{
	return ioctl(to, COMEDI_DEVCONFIG, &(struct comedi_devconfig){"comedi_test", {1000000, 10000}});
}

// Boards are few and shared, so this takes the first that is not configured.
static int free_board(void)
{
	for (int minor = 0; minor < BOARDS; minor++) {
		int candidate = open(text("/dev/comedi%d", minor), O_RDWR);
		if (!attach(candidate))
			return candidate;
		close(candidate);
	}
	return -1;
}

void make(void)
{
	sh("modprobe comedi comedi_num_legacy_minors=%d && modprobe comedi_test noauto=1", BOARDS);
	board = TRY(free_board());
}

static void describe(int device)
{
	struct comedi_subdinfo parts[8];
	struct comedi_krange ranges[8];
	struct comedi_devinfo info;

	TRY(ioctl(device, COMEDI_DEVINFO, &info) | ioctl(device, COMEDI_SUBDINFO, parts));
	for (int i = 0; i < info.n_subdevs && i < 8; i++) {
		TRY(ioctl(device, COMEDI_CHANINFO, &(struct comedi_chaninfo){i}));
		TRY(ioctl(device, COMEDI_RANGEINFO, &(struct comedi_rangeinfo){parts[i].range_type, ranges}));
		printf("%s: type %u, %u channels, flags %#x, from %d\n", info.board_name, parts[i].type,
		       parts[i].n_chan, parts[i].subd_flags, ranges[0].min);
	}
}

static void instructions(int device)
{
	unsigned written = 1234, values[4] = {0}, now[2], query[2] = {INSN_CONFIG_DIO_QUERY};
	struct comedi_insn list[] = {
		{INSN_WRITE, 1, &written, OUTPUT, 3}, {INSN_WAIT, 1, &(unsigned){1000}},
		{INSN_READ, 4, values, INPUT, 3}, {INSN_GTOD, 2, now},
	};

	SHOW(ioctl(device, COMEDI_INSNLIST, &(struct comedi_insnlist){LENGTH(list), list}));
	SHOW(values[0] + values[3]);
	SHOW(ioctl(device, COMEDI_INSN, &(struct comedi_insn){INSN_READ, 1, values, OUTPUT, 3}));
	SHOW(ioctl(device, COMEDI_INSN, &(struct comedi_insn){INSN_READ, 1, values, INPUT, 99}));
	SHOW(ioctl(device, COMEDI_INSN, &(struct comedi_insn){INSN_CONFIG, 2, query, INPUT}));
	SHOW(ioctl(device, COMEDI_LOCK, INPUT) | ioctl(device, COMEDI_UNLOCK, INPUT));
}

static void commands(int device)
{
	unsigned channels[] = {3, 4};
	struct comedi_cmd command = {INPUT, 0, TRIG_NOW, 0, TRIG_TIMER, 100500, TRIG_NOW, 0, TRIG_COUNT, 2,
				     TRIG_COUNT, 20, channels, 2};
	struct comedi_bufconfig buffer = {INPUT, .size = 2 * PAGE};
	struct comedi_bufinfo progress = {INPUT};
	uint16_t samples[40] = {0};

	SHOW(ioctl(device, COMEDI_BUFCONFIG, &buffer) ?: buffer.size);
	SHOW(ioctl(device, COMEDI_CMDTEST, &command));
	SHOW(ioctl(device, COMEDI_CMD, &command));
	SHOW(ioctl(device, COMEDI_CMD, &command));
	SHOW(read_fully(device, samples, sizeof samples));
	SHOW(digest(samples, sizeof samples));
	TRY(ioctl(device, COMEDI_CANCEL, INPUT));

	command.stop_src = TRIG_NONE, command.stop_arg = 0, command.scan_begin_arg = 10000000;
	uint16_t *mapped = mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, device, 0);
	SHOW(ioctl(device, COMEDI_CMD, &command));
	SHOW(readable(device) && mapped != MAP_FAILED ? mapped[0] : -2);
	progress.bytes_read = 2;
	TRY(ioctl(device, COMEDI_BUFINFO, &progress));
	SHOW(ioctl(device, COMEDI_BUFCONFIG, &buffer));
	SHOW(ioctl(device, COMEDI_CANCEL, INPUT));
	munmap(mapped, 2 * PAGE);

	command.subdev = OUTPUT, command.start_src = TRIG_INT, command.flags = CMDF_WRITE;
	command.stop_src = TRIG_COUNT, command.stop_arg = 2, command.scan_begin_arg = 1000000;
	SHOW(ioctl(device, COMEDI_SETWSUBD, OUTPUT) | ioctl(device, COMEDI_SETRSUBD, INPUT));
	SHOW(ioctl(device, COMEDI_CMD, &command));
	SHOW(write(device, samples, 8));
	SHOW(ioctl(device, COMEDI_INSN, &(struct comedi_insn){INSN_INTTRIG, 1, &(unsigned){0}, OUTPUT}));
	SHOW(ioctl(device, COMEDI_CANCEL, OUTPUT));
}

void use(void)
{
	int devices[] = {board, TRY(free_board())};

	EACH(device, devices) {
		describe(*device);
		instructions(*device);
		commands(*device);
	}
	SHOW(attach(board));
	SHOW(ioctl(devices[1], COMEDI_DEVCONFIG, NULL) | close(devices[1]));
}

void destroy(void)
{
	SHOW(ioctl(board, COMEDI_DEVCONFIG, NULL) | close(board));
}
