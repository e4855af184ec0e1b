// Pseudo-terminals with editing, job control and line disciplines, and a virtual console.
// options: UNIX98_PTYS VT
#include "steps.h"

#include <linux/kd.h>
#include <linux/serial.h>
#include <linux/tiocl.h>
#include <linux/vt.h>
#include <sys/sysmacros.h>
#include <termios.h>

static int master, slave, console, screen, unicode, number;
static struct termios cooked;

static void open_pair(int *near, int *far)
{
	*near = TRY(posix_openpt(O_RDWR | O_NOCTTY));
	TRY(unlockpt(*near));
	*far = TRY(ioctl(*near, TIOCGPTPEER, O_RDWR | O_NOCTTY));
}

void make(void)
{
	open_pair(&master, &slave);
	TRY(tcgetattr(slave, &cooked));
	number = 2 + N % 60;
	console = TRY(open(text("/dev/tty%d", number), O_RDWR | O_NOCTTY));
	screen = TRY(open(text("/dev/vcsa%d", number), O_RDWR));
	// The console keeps Unicode characters only once they have been asked for.
	unicode = TRY(open(text("/dev/vcsu%d", number), O_RDONLY));
	TRY(read(unicode, &(int){0}, 4));
}

// Prints what comes, up to a full stop.
static void show_input(const char *title, int terminal)
{
	char line[512] = "";
	unsigned char byte = 0;

	while (byte != '.' && strlen(line) < 500 && read_fully(terminal, &byte, 1))
		strcat(line, text(byte < ' ' || byte > '~' ? "<%x>" : "%c", byte));
	printf("%s: %s\n", title, line);
}

static void type(const char *title, struct termios *mode, const char *keys)
{
	TRY(tcsetattr(slave, TCSAFLUSH, mode));
	TRY(write(master, keys, strlen(keys)));
	show_input(title, slave);
	if (mode->c_lflag & ECHO)
		show_input(" echo", master);
}

static void line_editing(void)
{
	static char sent[20000], received[20000];
	struct termios mode = cooked;
	int waiting;

	type("editing", &mode, "abc\177d\tword\027x\026\003\r\022gone\025end.\004");
	mode.c_lflag = (mode.c_lflag | ECHOPRT) & ~ECHOKE, mode.c_iflag |= IUTF8 | IXANY | IUCLC;
	mode.c_oflag |= XTABS | OLCUC | OCRNL;
	type("printing", &mode, "A\xc3\xa9\177\t\023b\021\001.\004");
	cfmakeraw(&mode);
	mode.c_iflag |= PARMRK;
	type("raw", &mode, "a\177\r\003\377.");
	cfmakeraw(&mode);
	mode.c_cc[VMIN] = 0;
	TRY(cfsetspeed(&mode, B115200) | tcsetattr(slave, TCSADRAIN, &mode));
	SHOW(read(slave, received, 1));
	mode.c_cc[VMIN] = 1;
	TRY(tcsetattr(slave, TCSANOW, &mode));
	fill(sent, sizeof sent, 5);
	pid_t writer = fork();
	if (!writer)
		_exit(write(master, sent, sizeof sent) != sizeof sent);
	SHOW(read_fully(slave, received, sizeof received));
	SHOW(memcmp(sent, received, sizeof sent) | reap(writer));
	TRY(ioctl(slave, TIOCSTI, "x"));
	SHOW(ioctl(slave, FIONREAD, &waiting) ?: waiting);
	SHOW(tcflush(slave, TCIOFLUSH) ?: ioctl(slave, FIONREAD, &waiting) ?: waiting);
	SHOW(tcflow(slave, TCOOFF) | tcflow(slave, TCOON) | tcdrain(slave));
	SHOW(ioctl(slave, TIOCOUTQ, &waiting) ?: waiting);
}

static void session(void)
{
	int near, far, line, status;
	sigset_t wanted;
	char byte = 0;

	sigemptyset(&wanted);
	sigaddset(&wanted, SIGWINCH), sigaddset(&wanted, SIGINT), sigaddset(&wanted, SIGHUP);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	open_pair(&near, &far);
	TRY(setsid());
	SHOW(ioctl(far, TIOCSCTTY, 0));
	SHOW(tcgetsid(far) == getpid() && tcgetpgrp(open("/dev/tty", O_RDWR)) == getpid());
	TRY(ioctl(near, TIOCSWINSZ, &(struct winsize){30, 100}));
	SHOW(sigtimedwait(&wanted, NULL, &(struct timespec){10}));
	TRY(write(near, "\003", 1));
	SHOW(sigtimedwait(&wanted, NULL, &(struct timespec){10}));
	pid_t background = fork();
	if (!background)
		_exit(setpgid(0, 0) || read(far, &byte, 1));
	SHOW(waitpid(background, &status, WUNTRACED) > 0 ? status : 0);
	SHOW(tcsetpgrp(far, getpid()));
	end_child(background);
	TRY(ioctl(near, TIOCPKT, &(int){1}));
	TRY(tcflush(far, TCIFLUSH));
	SHOW(read_fully(near, &byte, 1) ? byte : 0);
	SHOW(ioctl(far, TIOCEXCL) ?: ioctl(far, TIOCGEXCL, &line) ?: line);
	// The null discipline, and the one for pulses per second.
	int disciplines[] = {27, 18, 0};
	EACH(discipline, disciplines)
		SHOW(ioctl(far, TIOCSETD, discipline) ?: ioctl(far, TIOCGETD, &line) ?: line);
	SHOW(vhangup());
	SHOW(sigtimedwait(&wanted, NULL, &(struct timespec){10}));
	SHOW(write(far, "x", 1));
}

static void draw(const char *title, const char *codes)
{
	char cells[16384];

	TRY(write(console, codes, strlen(codes)));
	long size = pread(screen, cells, sizeof cells, 0);
	printf("%s: %dx%d, cursor %d,%d, %08x\n", title, cells[0], cells[1], cells[2], cells[3],
	       digest(cells, size));
}

static void virtual_console(void)
{
	struct unipair pairs[512];
	struct kbsentry function = {3};
	struct kbentry key = {0, 30};
	struct kbdiacrsuc accents;
	struct vt_mode switching;
	char table[E_TABSZ * 2];
	int value;

	SHOW(ioctl(console, PIO_UNIMAPCLR, &(struct unimapinit){0}));
	SHOW(ioctl(console, PIO_UNIMAP, &(struct unimapdesc){2, (struct unipair[]){{65, 65}, {233, 130}}}));
	draw("text", "\033cplain\ttab\r\n\033[1;4;31;44mcolour\033[38;5;99m\033[48;2;1;2;3m\033[0m\xc3\xa9");
	draw("editing", "\033[5;10Habcdef\033[3D\033[2@\033[P\033[2X\033[L\033[2M\033[1K\0337\033[H\0338");
	draw("scrolling", "\033[2;6r\033[6;1Ha\nb\nc\033M\033D\033E\033[?6h\033[4hx\033[4l\033[?6l\033[r");
	draw("character sets", "\033%@\033(0lqk\033(B\016x\017\033%G\033H\033[3g\033[?5h\033[?5l\033#8\033[1J");
	SHOW(digest(table, pread(unicode, table, sizeof table, 0)));
	SHOW(pwrite(screen, "A\7B\7", 4, 44));
	draw("corner", "\033[99;999Hz\b\033[2A\033[3J");

	SHOW(ioctl(console, KDGETMODE, &value) ?: value);
	SHOW(ioctl(console, KDSETMODE, KD_GRAPHICS) | ioctl(console, KDSETMODE, KD_TEXT));
	SHOW(ioctl(console, KDSKBMODE, K_UNICODE) ?: ioctl(console, KDGKBMODE, &value) ?: value);
	SHOW(ioctl(console, KDGKBENT, &key) ?: ioctl(console, KDSKBENT, &key) ?: key.kb_value);
	SHOW(ioctl(console, KDGKBSENT, &function) ?: ioctl(console, KDSKBSENT, &function));
	SHOW(ioctl(console, KDGKBDIACRUC, &accents) ?: ioctl(console, KDSKBDIACRUC, &accents));
	SHOW(ioctl(console, KDSKBLED, 2) ?: ioctl(console, KDGKBLED, table) ?: *table);
	SHOW(ioctl(console, VT_GETMODE, &switching) ?: ioctl(console, VT_SETMODE, &switching));
	SHOW(ioctl(console, GIO_UNISCRNMAP, table) ?: ioctl(console, PIO_UNISCRNMAP, table));
	SHOW(ioctl(console, GIO_CMAP, table) ?: digest(table, 48));
	struct unimapdesc map = {512, pairs};
	SHOW(ioctl(console, GIO_UNIMAP, &map) ?: map.entry_ct);
	SHOW(ioctl(console, TIOCLINUX, &(char){TIOCL_GETSHIFTSTATE}));
}

// Only settings are read and written back, as this port is the kernel's console.
static void serial_port(void)
{
	int port = TRY(open("/dev/ttyS0", O_RDWR | O_NOCTTY | O_NONBLOCK)), lines;
	struct serial_icounter_struct counts;
	struct serial_struct settings;

	SHOW(ioctl(port, TIOCGSERIAL, &settings) ?: settings.type);
	SHOW(ioctl(port, TIOCSSERIAL, &settings));
	SHOW(ioctl(port, TIOCMGET, &lines) | ioctl(port, TIOCGICOUNT, &counts));
	SHOW(!strstr(contents("/proc/tty/driver/serial"), "uart:"));
	close(port);
}

void use(void)
{
	line_editing();
	in_child(session);
	virtual_console();
	serial_port();
}

void destroy(void)
{
	char byte;

	close(master);
	SHOW(read(slave, &byte, 1));
	SHOW(close(slave) | close(screen) | close(unicode) | close(console));
	int first = TRY(open("/dev/tty1", O_RDWR | O_NOCTTY));
	UNTIL(!ioctl(first, VT_DISALLOCATE, number));
	close(first);
}
