// The SMB2 requests that Windows sends and Linux's client does not, sent to the kernel's server.
// options: SMB_SERVER DUMMY EXT4_FS BLK_DEV_LOOP
// packages: ksmbd-tools e2fsprogs
#include "ksmbd.h"

// The layouts are those of MS-SMB2, MS-FSCC and MS-DTYP.
enum {
	NEGOTIATE, SESSION_SETUP, LOGOFF, TREE_CONNECT, TREE_DISCONNECT, CREATE, CLOSE, FLUSH, READ,
	WRITE, LOCK, IOCTL, CANCEL, ECHO, QUERY_DIRECTORY, NOTIFY, QUERY_INFO, SET_INFO, BREAK,
};
enum { OPEN = 1, CREATE_NEW, OPEN_IF, OVERWRITE, OVERWRITE_IF };
enum { FILE_INFO = 1, VOLUME_INFO, SECURITY_INFO };
enum { SHARED = 1, EXCLUSIVE = 2, UNLOCK = 4, AT_ONCE = 0x10 };
enum { BATCH = 9, LEASE = 0xff };
enum { DIRECTORY = 1, DELETE_ON_CLOSE = 0x1000 };
#define HEADER 64
#define PENDING 0x103
#define ALL_RIGHTS 0x1f01ff
#define READ_WRITE_DELETE 0x17019f
#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

typedef struct { uint64_t ids[2]; } handle;
static struct client {
	int socket;
	uint32_t tree;
	uint64_t message, session;
} first, second, earlier, *client;
static const handle no_file = { { -1, -1 } };
static handle kept;
static unsigned char request[8192], answer[70000];
static int size;

static void bytes(const void *data, int count)
{
	memcpy(request + size, data, count);
	size += count;
}

// Adds integers. Each digit of `widths` is the size of one, and is zero once the values run out.
static void add_fields(const char *widths, const uint64_t *values, int count)
{
	for (int i = 0; widths[i]; i++)
		bytes(i < count ? &values[i] : &(uint64_t){ 0 }, widths[i] - '0');
}
#define FIELDS(widths, ...) \
	add_fields(widths, (uint64_t[]){ __VA_ARGS__ }, COUNT(((uint64_t[]){ __VA_ARGS__ })))
#define FILE_ID(file) bytes(&file, 16)

static void text(const char *ascii)
{
	while (*ascii)
		FIELDS("2", *ascii++);
}

static void align(void)
{
	while (size % 8)
		FIELDS("1", 0);
}

// Fills in a field of `width` bytes with the number of bytes from `from` to the end.
static void set_length(int field, int width, int from)
{
	memcpy(request + field, &(int){ size - from }, width);
}

static uint64_t got(int offset, int width)
{
	uint64_t value = 0;

	memcpy(&value, answer + offset, width);
	return value;
}

static void start(int command)
{
	size = 0;
	bytes("\xfeSMB", 4);
	FIELDS("2242244844888", HEADER, 1, 0, command, 8, 0, 0, client->message++, 0, client->tree,
	       client->session);
}

static void transmit(void)
{
	TRY(send(client->socket, &(uint32_t){ htonl(size) }, 4, MSG_MORE));
	TRY(send(client->socket, request, size, 0));
}

static uint32_t receive(void)
{
	uint32_t length;

	memset(answer, 0, 1024);
	if (recv(client->socket, &length, 4, MSG_WAITALL) != 4 || ntohl(length) > sizeof(answer) ||
	    recv(client->socket, answer, ntohl(length), MSG_WAITALL) <= 0)
		return -1;
	return got(8, 4);
}

static uint32_t finish(const char *label)
{
	uint32_t status;

	while ((status = receive()) == PENDING)
		;
	printf("%s: status %x\n", label, status);
	return status;
}

static uint32_t ask(const char *label)
{
	transmit();
	return finish(label);
}

static void plain(int command, const char *label)
{
	start(command);
	FIELDS("22", 4);
	ask(label);
}

static void connect_tree(const char *share)
{
	start(TREE_CONNECT);
	FIELDS("2222", 9, 0, 72);
	text("\\\\" SERVER "\\");
	text(share);
	set_length(70, 2, 72);
	if (!ask(share))
		client->tree = got(36, 4);
}

// A user whom the server does not know becomes its guest, and needs no password.
static void log_on(struct client *who, uint64_t previous_session)
{
	static const char dialects[] = "\2NT LM 0.12\0\2SMB 2.002\0\2SMB 2.???";

	client = who;
	*who = (struct client){ .socket = TRY(connect_to_server()), .message = 1 };
	setsockopt(who->socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 20 }, 16);
	size = 0;
	bytes("\xffSMBr", 5);
	FIELDS("41228222221", 0, 0x18, 0xc853);
	FIELDS("2", sizeof(dialects));
	bytes(dialects, sizeof(dialects));
	ask("negotiate with SMB1");
	start(NEGOTIATE);
	FIELDS("2222488822", 36, 2, 1, 0, 6, N, who == &first, 0, 0x210, 0x302);
	ask("negotiate");

	start(SESSION_SETUP);
	FIELDS("21144228", 25, 0, 1, 0, 0, 88, 32);
	bytes("NTLMSSP", 8);
	FIELDS("4488", 1, 0x20088205);
	ask("challenge");
	who->session = got(40, 8);
	start(SESSION_SETUP);
	FIELDS("21144228", 25, 0, 1, 0, 0, 88, 78, previous_session);
	bytes("NTLMSSP", 8);
	FIELDS("4888224884", 3, 0, 0, 0, 14, 14, 64, 0, 0, 0x20088205);
	text("visitor");
	ask("authenticate");
	connect_tree(ID);
}

static int contexts, last_context;

static void start_create(const char *name, int disposition, int options, int oplock)
{
	start(CREATE);
	FIELDS("211488444442244", 57, 0, oplock, 2, 0, 0, READ_WRITE_DELETE, 0, 7, disposition,
	       options, 120, 2 * strlen(name));
	text(name);
	if (!*name)
		FIELDS("1", 0);
	contexts = 0;
}

// The data of the context follows, and then end_context().
static void start_context(const char *tag)
{
	align();
	if (contexts)
		set_length(last_context, 4, last_context);
	else
		set_length(112, 4, 0), contexts = size;
	last_context = size;
	FIELDS("422224", 0, 16, 4, 0, 24);
	bytes(tag, 4);
	align();
}

static void end_context(void)
{
	set_length(last_context + 12, 4, last_context + 24);
	set_length(116, 4, contexts);
}

static handle opened(const char *label)
{
	if (finish(label))
		return no_file;
	printf("  oplock %lx, action %lu\n", got(HEADER + 2, 1), got(HEADER + 4, 4));
	return (handle){ { got(HEADER + 64, 8), got(HEADER + 72, 8) } };
}

static void lease_context(uint64_t key, int state)
{
	start_context("RqLs");
	FIELDS("884488822", key, client == &first, state, 0, 0, 0, 0, 1);
	end_context();
}

// Every directory is opened with a lease. Some kernels' servers crash on one that has none.
static handle create(const char *name, int disposition, int options)
{
	static uint64_t key = 1000;

	start_create(name, disposition, options, options & DIRECTORY ? LEASE : 0);
	if (options & DIRECTORY)
		lease_context(++key, 1);
	transmit();
	return opened(name);
}

static void release(handle file)
{
	start(CLOSE);
	FIELDS("224", 24, 1);
	FILE_ID(file);
	ask("close");
}

static void write_file(handle file, const void *data, int count)
{
	start(WRITE);
	FIELDS("2248", 49, 112, count);
	FILE_ID(file);
	FIELDS("44224", 0);
	bytes(data, count);
	ask("write");
}

static void read_file(handle file, int offset, bool is_text)
{
	start(READ);
	FIELDS("21148", 49, 0, 0, 1024, offset);
	FILE_ID(file);
	FIELDS("444221", 0);
	if (!ask("read"))
		printf("  %lu bytes %.20s\n", got(HEADER + 4, 4), is_text ? (char *)answer + 80 : "");
}

static void start_query(handle file, int type, int class)
{
	start(QUERY_INFO);
	FIELDS("211422444", 41, type, class, 4096, 0, 0, 0, type == SECURITY_INFO ? 7 : 0);
	FILE_ID(file);
}

static void query(handle file, int type, int class)
{
	char label[32];

	start_query(file, type, class);
	sprintf(label, "query %d.%d", type, class);
	if (!ask(label))
		printf("  %lu bytes\n", got(HEADER + 4, 4));
}

static void start_set(handle file, int type, int class)
{
	start(SET_INFO);
	FIELDS("2114224", 33, type, class, 0, 96, 0, type == SECURITY_INFO ? 7 : 0);
	FILE_ID(file);
}

static void set(const char *label)
{
	set_length(HEADER + 4, 4, 96);
	ask(label);
}

static void start_control(handle file, int code)
{
	start(IOCTL);
	FIELDS("224", 57, 0, code);
	FILE_ID(file);
	FIELDS("44444444", 120, 0, 0, 0, 0, 4096, 1);
}

static void control(const char *label)
{
	set_length(HEADER + 28, 4, 120);
	ask(label);
}

static void unix_sid(int kind, int id)
{
	FIELDS("1141144", 1, 2, 0, 0, 22, kind, id);
}

// The guest owns the file. It and everyone have all rights, and one user may read. All is inherited.
static void security_descriptor(void)
{
	FIELDS("1124444", 1, 0, 0x8404, 20, 36, 0, 52);
	unix_sid(1, 65534);
	unix_sid(2, 65534);
	FIELDS("2222", 2, 76, 3);
	FIELDS("1124", 0, 3, 24, ALL_RIGHTS);
	unix_sid(1, 65534);
	FIELDS("1124114114", 0, 3, 20, ALL_RIGHTS, 1, 1, 0, 0, 1, 0);
	FIELDS("1124", 0, 3, 24, 0x120089);
	unix_sid(1, 1000);
}

static void extended_attribute(void)
{
	FIELDS("4112", 0, 0, 4, 7);
	bytes("note\0example", 12);
}

static void inspect(void)
{
	static const int file[] = { 4, 5, 6, 7, 8, 14, 15, 16, 17, 18, 21, 22, 28, 34, 35 };
	static const int volume[] = { 1, 3, 4, 5, 6, 7, 8, 11 };
	static const int listings[] = { 1, 2, 3, 12, 37, 38, 100 };
	handle top = create("kept", OPEN, DIRECTORY);

	for (int i = 0; i < COUNT(file); i++)
		query(kept, FILE_INFO, file[i]);
	for (int i = 0; i < COUNT(volume); i++)
		query(kept, VOLUME_INFO, volume[i]);
	query(kept, SECURITY_INFO, 0);
	for (int i = 0; i < COUNT(listings); i++) {
		start(QUERY_DIRECTORY);
		FIELDS("2114", 33, listings[i], 1);
		FILE_ID(top);
		FIELDS("224", 96, i % 2 ? 6 : 2, 4096);
		text(i % 2 ? "F?*" : "*");
		if (!ask("list"))
			printf("  %lu bytes\n", got(HEADER + 4, 4));
	}
	start(NOTIFY);
	FIELDS("224", 32, 0, 1024);
	FILE_ID(top);
	FIELDS("44", 1);
	ask("notify");
	release(top);
	create("kept\\hidden.veto", OPEN_IF, 0);
	create("absent\\file", OPEN, 0);
	create("KEPT\\FILE", CREATE_NEW, 0);
}

static void copy_into(handle file)
{
	char key[24];

	start_control(kept, 0x140078);
	control("resume key");
	memcpy(key, answer + 112, 24);
	start_control(file, 0x1480f2);
	bytes(key, 24);
	FIELDS("448844", 1, 0, 0, 4, 9);
	control("copy chunk");
	read_file(file, 4, true);
	start_control(file, 0x98344);
	FILE_ID(kept);
	FIELDS("888", 0, 0, 9);
	control("duplicate extents");
}

static void modify(void)
{
	handle file, stream;

	start_create("kept\\new", OVERWRITE_IF, 0, 0);
	start_context("MxAc"), end_context();
	start_context("QFid"), end_context();
	start_context("AlSi"), FIELDS("8", 8192), end_context();
	start_context("ExtA"), extended_attribute(), end_context();
	transmit();
	file = opened("create with contexts");
	copy_into(file);
	start_set(file, FILE_INFO, 4), FIELDS("888844", 1L << 57, 0, 1L << 57, 0, 0x22);
	set("times");
	start_set(file, FILE_INFO, 19), FIELDS("8", 16384), set("allocation");
	start_set(file, FILE_INFO, 20), FIELDS("8", 12000), set("length");
	start_set(file, FILE_INFO, 14), FIELDS("8", 512), set("position");
	start_set(file, FILE_INFO, 16), FIELDS("4", 2), set("mode");
	start_set(file, FILE_INFO, 15), extended_attribute(), set("attribute");
	start_control(file, 0x900c4), FIELDS("1", 1), control("sparse");
	start_control(file, 0x980c8), FIELDS("88", 4096, 8192), control("zero");
	start_control(file, 0x940cf), FIELDS("88", 0, 12000), control("ranges");
	start_control(file, 0x900a8), control("reparse point");
	start_control(no_file, 0x1401fc), control("interfaces");

	stream = create("kept\\new:stream:$DATA", CREATE_NEW, DELETE_ON_CLOSE);
	write_file(stream, "in a stream", 11);
	read_file(stream, 5, true);
	query(file, FILE_INFO, 22);
	release(stream);
	start_set(file, FILE_INFO, 11), FIELDS("884", 1, 0, 8), text("link"), set("link");
	start_set(file, FILE_INFO, 10), FIELDS("884", 1, 0, 10), text("moved"), set("rename");
	start_set(file, FILE_INFO, 13), FIELDS("1", 1), set("delete");
	start(FLUSH), FIELDS("224", 24), FILE_ID(file), ask("flush");
	release(file);
	release(create("link", OVERWRITE, DELETE_ON_CLOSE));
	release(create("kept\\below", CREATE_NEW, DIRECTORY | DELETE_ON_CLOSE));
}

static void secure(void)
{
	handle top = create("guarded", CREATE_NEW, DIRECTORY), file;

	start_set(top, SECURITY_INFO, 0), security_descriptor(), set("security");
	query(top, SECURITY_INFO, 0);
	file = create("guarded\\heir", CREATE_NEW, DELETE_ON_CLOSE);
	query(file, SECURITY_INFO, 0);
	release(file);
	release(top);
	release(create("guarded", OPEN, DIRECTORY | DELETE_ON_CLOSE));

	start_create("secured", CREATE_NEW, 0, 0);
	start_context("SecD"), security_descriptor(), end_context();
	transmit();
	release(opened("create with a descriptor"));
	release(create("secured", OPEN, 0));
	release(create("secured", OPEN, DELETE_ON_CLOSE));
}

// One message that opens a file, asks about it and closes it.
static void compound(void)
{
	unsigned char all[1024];
	int total = 0, at = 0;

	for (int part = 0; part < 3; part++) {
		if (part == 0)
			start_create("kept\\file", OPEN, 0, 0);
		else if (part == 1)
			start_query(no_file, FILE_INFO, 18);
		else
			start(CLOSE), FIELDS("224", 24), FILE_ID(no_file);
		request[16] = part ? 4 : 0; // The flag of a request that uses the file of the last.
		if (part < 2)
			align(), set_length(20, 4, 0);
		memcpy(all + total, request, size);
		total += size;
	}
	size = 0;
	bytes(all, total);
	ask("compound");
	while (got(at + 20, 4)) {
		at += got(at + 20, 4);
		printf("  command %lu: status %lx\n", got(at + 12, 2), got(at + 8, 4));
	}
}

static void start_lock(handle file, int offset, int flags)
{
	start(LOCK);
	FIELDS("224", 48, 1);
	FILE_ID(file);
	FIELDS("8844", offset, 4, flags);
}

static void contend(void)
{
	handle file;
	uint64_t waiting;

	client = &first;
	start_lock(kept, 0, EXCLUSIVE | AT_ONCE), ask("lock");
	client = &second;
	file = create("kept\\file", OPEN, 0);
	start_lock(file, 2, SHARED | AT_ONCE), ask("overlapping lock");
	start_lock(file, 20, SHARED | AT_ONCE), ask("other lock");
	start_lock(file, 40, UNLOCK), ask("unlock of nothing");
	read_file(file, 0, true);
	start_lock(file, 0, EXCLUSIVE), transmit();
	printf("blocking lock: status %x\n", receive());
	waiting = got(32, 8);
	start(CANCEL), FIELDS("22", 4);
	request[16] = 2; // The flag of an asynchronous request, which is known by this number.
	memcpy(request + 32, &waiting, 8);
	ask("cancelled lock");
	release(file);
	client = &first;
	start_lock(kept, 0, UNLOCK), ask("unlock");
}

static void open_cached(int oplock)
{
	start_create("cached", OPEN_IF, 0, oplock);
	if (oplock == LEASE)
		lease_context(N, 7);
	transmit();
}

// The second open has to wait until the first client gives up caching its writes.
static void break_cache(int oplock)
{
	handle one, two;
	int state;

	client = &first;
	open_cached(oplock);
	one = opened("first open");
	client = &second;
	open_cached(oplock);
	client = &first;
	finish("break");
	state = oplock == LEASE ? got(HEADER + 28, 4) : got(HEADER + 2, 1);
	printf("  to %d\n", state);
	start(BREAK);
	if (oplock == LEASE)
		FIELDS("2248848", 36, 0, 0, N, 1, state);
	else
		FIELDS("2114", 24, state), FILE_ID(one);
	ask("acknowledge");
	client = &second;
	two = opened("second open");
	release(two);
	client = &first;
	release(one);
}

// Binds to the server service, version 3, with the NDR transfer syntax.
static void call_pipe(void)
{
	unsigned char bind[72];
	handle pipe;

	size = 0;
	FIELDS("11114224224422", 5, 0, 11, 3, 0x10, 72, 0, 1, 4280, 4280, 0, 1, 0, 1);
	FIELDS("884", 0x01d316704b324fc8, 0x88e16ebf475a7812, 3);
	FIELDS("884", 0x11c91ceb8a885d04, 0x6048102b0008e89f, 2);
	memcpy(bind, request, sizeof(bind));
	connect_tree("IPC$");
	pipe = create("srvsvc", OPEN, 0);
	write_file(pipe, bind, sizeof(bind));
	read_file(pipe, 0, false);
	query(pipe, FILE_INFO, 5);
	release(pipe);
	pipe = create("srvsvc", OPEN, 0);
	start_control(pipe, 0x11c017), bytes(bind, sizeof(bind)), control("transceive");
	plain(TREE_DISCONNECT, "disconnect");
}

void make(void)
{
	share_up();
	log_on(&first, 0);
	release(create("kept", CREATE_NEW, DIRECTORY));
	kept = create("kept\\file", CREATE_NEW, 0);
	write_file(kept, "kept text", 9);
	start_set(kept, FILE_INFO, 15), extended_attribute(), set("attribute");
}

void use(void)
{
	client = &first;
	plain(ECHO, "echo");
	inspect();
	modify();
	secure();
	compound();
	log_on(&earlier, 0);
	log_on(&second, earlier.session);
	close(earlier.socket);
	contend();
	break_cache(BATCH);
	break_cache(LEASE);
	client = &second;
	create("cached", OPEN, DELETE_ON_CLOSE);
	connect_tree("absent");
	call_pipe();
	plain(LOGOFF, "log off");
	close(second.socket);
}

void destroy(void)
{
	client = &first;
	read_file(kept, 0, true);
	close(first.socket);
	sh("ls -R share");
	share_down();
}
