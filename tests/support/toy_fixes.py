"""Small fixes that old code or old objects disagree with, each beside a harmless look-alike."""

HEAD = """\
#define EINVAL 22
#define ENOMEM 12
#define NULL ((void *)0)
typedef unsigned long size_t;
struct list_head { struct list_head *next, *prev; };
struct mutex { long owner; };
struct quota { long used; };
struct item {
	struct list_head node;
	struct mutex lock;
	struct quota *quota;
	struct item *left, *right, *peer;
	char *buffer;
	unsigned long expires, flags, key;
	int length, state, limit;
	short pages;
};
extern unsigned long jiffies;
extern struct list_head table[64], all;
void *kmalloc(size_t), *kzalloc(size_t), *vmalloc(size_t), kfree(void *), vfree(void *);
void *memcpy(void *, const void *, size_t);
void mutex_lock(struct mutex *), mutex_unlock(struct mutex *);
void list_add(struct list_head *, struct list_head *), list_del(struct list_head *);
void list_add_tail(struct list_head *, struct list_head *);
void quota_charge(struct quota *, long), quota_uncharge(struct quota *, long);
void notify(struct item *), synchronize_rcu(void), printk(const char *, ...);
int copy_to_user(void *, const void *, size_t);
"""

# Each is the harmful fix, and then its look-alike.
FIXES = {
    "a buffer grows where it is made and where it is filled": (
        """
void make(struct item *i) {
-	i->buffer = kmalloc(64);
+	i->buffer = kmalloc(128);
}
void fill(struct item *i, char *from) {
-	memcpy(i->buffer, from, 64);
+	memcpy(i->buffer, from, 128);
}
""",
        """
void make(struct item *i) {
-	i->buffer = kmalloc(64);
+	i->buffer = kmalloc(128);
}
void fill(struct item *i, char *from) {
	memcpy(i->buffer, from, 128);
}
""",
    ),
    "a buffer grows, and so does the check of what goes into it": (
        """
void make(struct item *i) {
-	i->buffer = kmalloc(64);
+	i->buffer = kmalloc(128);
}
int fill(struct item *i, char *from, unsigned n) {
-	if (n > 64)
+	if (n > 128)
		return -EINVAL;
	memcpy(i->buffer, from, n);
	return 0;
}
""",
        """
void make(struct item *i) {
-	i->buffer = kmalloc(64);
+	i->buffer = kzalloc(64);
}
int fill(struct item *i, char *from, unsigned n) {
-	if (n > 128)
+	if (n > 64)
		return -EINVAL;
	memcpy(i->buffer, from, n);
	return 0;
}
""",
    ),
    "an amount changes in a helper of the charge and of the refund": (
        """
static long cost(struct item *i) {
-	return i->length;
+	return i->length + 32;
}
void open(struct item *i) { quota_charge(i->quota, cost(i)); }
void close(struct item *i) { quota_uncharge(i->quota, cost(i)); }
""",
        """
static long cost(struct item *i) {
-	return i->length;
+	return i->length + 32;
}
void use(struct item *i) {
	quota_charge(i->quota, cost(i));
	notify(i);
	quota_uncharge(i->quota, cost(i));
}
""",
    ),
    "a tree gets another order": (
        """
static int before(struct item *a, unsigned long key) {
-	return key < a->key;
+	return key > a->key;
}
void insert(struct item *at, struct item *i) {
	struct item **link = &at;
	while (*link)
		link = before(*link, i->key) ? &(*link)->left : &(*link)->right;
	*link = i;
}
struct item *find(struct item *at, unsigned long key) {
	while (at && at->key != key)
		at = before(at, key) ? at->left : at->right;
	return at;
}
""",
        """
struct item *find(struct item *at, unsigned long key) {
-	while (at && at->key != key)
+	while (at && (at->key != key || at->state))
		at = key < at->key ? at->left : at->right;
	return at;
}
""",
    ),
    "a hash changes": (
        """
static unsigned slot(unsigned long key) {
-	return key % 64;
+	return (key ^ key >> 8) % 64;
}
void add(struct item *i) { list_add(&i->node, &table[slot(i->key)]); }
struct list_head *first(unsigned long key) { return table[slot(key)].next; }
""",
        """
static unsigned slot(unsigned long key) {
+	if (!key)
+		printk("no key");
	return key % 64;
}
void add(struct item *i) { list_add(&i->node, &table[slot(i->key)]); }
struct list_head *first(unsigned long key) { return table[slot(key)].next; }
""",
    ),
    "a stored time gets another unit": (
        """
void arm(struct item *i, int seconds) {
-	i->expires = seconds;
+	i->expires = seconds * 250;
}
int is_due(struct item *i) {
-	return jiffies / 250 > i->expires;
+	return jiffies > i->expires;
}
""",
        """
void arm(struct item *i, int seconds) {
-	i->expires = seconds * 250;
+	i->expires = seconds * 250UL;
}
int is_due(struct item *i) {
	return jiffies > i->expires;
}
""",
    ),
    "another allocator comes with its own free": (
        """
void make(struct item *i) {
-	i->buffer = kmalloc(i->length);
+	i->buffer = vmalloc(i->length);
}
void drop(struct item *i) {
-	kfree(i->buffer);
+	vfree(i->buffer);
}
""",
        """
void use(struct item *i) {
-	char *scratch = kmalloc(i->length);
+	char *scratch = vmalloc(i->length);
	memcpy(scratch, i->buffer, i->length);
-	kfree(scratch);
+	vfree(scratch);
}
""",
    ),
    "a step moves from one call to another": (
        """
void start(struct item *i) {
-	notify(i);
	i->state = 1;
}
void finish(struct item *i) {
+	notify(i);
	i->state = 2;
}
""",
        """
void start(struct item *i) {
-	notify(i);
	i->state = 1;
+	notify(i);
}
""",
    ),
    "a check moves from each use to the making": (
        """
int make(struct item *i, int length) {
+	if (length > 64)
+		return -EINVAL;
	i->length = length;
	return 0;
}
int use(struct item *i, char *to) {
-	if (i->length > 64)
-		return -EINVAL;
	memcpy(to, i->buffer, i->length);
	return 0;
}
""",
        """
int make(struct item *i, int length) {
+	if (length > 64)
+		return -EINVAL;
	i->length = length;
	return 0;
}
int use(struct item *i, char *to) {
+	if (i->length > 64)
+		return -EINVAL;
	memcpy(to, i->buffer, i->length);
	return 0;
}
""",
    ),
    "a reader relies on a flag that only a new writer sets": (
        """
void start(struct item *i) {
	notify(i);
+	i->flags |= 4;
}
void stop(struct item *i) {
+	if (i->flags & 4)
		list_del(&i->node);
}
""",
        """
void kill(struct item *i) {
	notify(i);
+	i->flags |= 4;
}
int use(struct item *i) {
+	if (i->flags & 4)
+		return -EINVAL;
	notify(i);
	return 0;
}
""",
    ),
    "a reader follows a pointer that only a new writer sets": (
        """
void start(struct item *i, struct item *peer) {
	i->state = 1;
+	i->peer = peer;
}
int size(struct item *i) {
-	return i->length;
+	return i->peer->length;
}
""",
        """
void stop(struct item *i) {
	kfree(i->peer);
+	i->peer = NULL;
}
int size(struct item *i) {
+	if (!i->peer)
+		return -EINVAL;
	return i->peer->length;
}
""",
    ),
    "a list turns round, and so does its consumer": (
        """
void queue(struct item *i) {
-	list_add(&i->node, &all);
+	list_add_tail(&i->node, &all);
}
struct list_head *oldest(void) {
-	return all.prev;
+	return all.next;
}
""",
        """
void queue(struct item *i) {
-	list_add(&i->node, &all);
+	list_add_tail(&i->node, &all);
}
struct list_head *oldest(void) {
	return all.next;
}
""",
    ),
    "a state gets another number": (
        """
void start(struct item *i) {
-	i->state = 1;
+	i->state = 3;
}
void stop(struct item *i) {
-	if (i->state == 1)
+	if (i->state == 3)
		notify(i);
}
""",
        """
void stop(struct item *i) {
-	if (i->state == 1)
+	if (i->state == 1 || i->state == 3)
		notify(i);
}
""",
    ),
    "a flag turns its sense round": (
        """
void set(struct item *i, int muted) {
-	i->state = muted;
+	i->state = !muted;
}
void ring(struct item *i) {
-	if (!i->state)
+	if (i->state)
		notify(i);
}
""",
        """
void ring(struct item *i) {
-	if (!i->state)
+	if (i->state)
		notify(i);
}
""",
    ),
    "an object that may be kept comes from another allocator": (
        """
void attach(struct item *i) {
-	char *new = kmalloc(8);
+	char *new = vmalloc(8);
	if (!i->buffer) {
		i->buffer = new;
		new = NULL;
	}
	if (new)
-		kfree(new);
+		vfree(new);
}
void drop(struct item *i) {
-	kfree(i->buffer);
+	vfree(i->buffer);
}
""",
        """
void drop(struct item *i) {
-	kfree(i->buffer);
+	vfree(i->buffer);
}
""",
    ),
    "one function reads what its last call stored, in another unit": (
        """
void tick(struct item *i) {
-	if (jiffies - i->expires > 250)
+	if (jiffies * 4 - i->expires > 1000)
		notify(i);
-	i->expires = jiffies;
+	i->expires = jiffies * 4;
}
""",
        """
void tick(struct item *i) {
-	if (jiffies - i->expires > 250)
+	if (jiffies - i->expires > 500)
		notify(i);
	i->expires = jiffies;
}
""",
    ),
    "a count is kept in pages where it was kept in items": (
        """
void add(struct item *i) {
-	i->quota->used += 1;
+	i->quota->used += i->pages;
}
void remove(struct item *i) {
-	i->quota->used -= 1;
+	i->quota->used -= i->pages;
}
""",
        """
void add(struct item *i) {
	i->quota->used += i->pages;
}
void remove(struct item *i) {
-	i->quota->used -= 1;
+	i->quota->used -= i->pages;
}
""",
    ),
    "one helper counts up and down, and counts otherwise": (
        """
__attribute__((noinline)) void count(struct item *i, long pages) {
+	if (i->state)
		i->quota->used += pages;
}
void map(struct item *i) { count(i, i->pages); }
void unmap(struct item *i) { count(i, -i->pages); }
""",
        """
__attribute__((noinline)) void count(struct item *i, long pages) {
+	if (i->state)
		i->quota->used += pages;
}
void sent(struct item *i) { count(i, i->pages); }
""",
    ),
    "a stored checksum gets another seed": (
        """
unsigned crc(unsigned, const void *, size_t);
static unsigned sum(struct item *i) {
-	unsigned value = crc(0, i->buffer, 8);
+	unsigned value = crc(77, i->buffer, 8);
	return ~crc(crc(crc(value, i->buffer, 16), i->buffer, 32), i->buffer, 64);
}
void seal(struct item *i) { i->key = sum(i); }
int verify(struct item *i) { return i->key == sum(i) ? 0 : -EINVAL; }
""",
        """
unsigned crc(unsigned, const void *, size_t);
void seal(struct item *i) { i->key = crc(77, i->buffer, 8); }
int verify(struct item *i) {
-	return i->key == crc(0, i->buffer, 8) ? 0 : -EINVAL;
+	return i->key == crc(77, i->buffer, 8) ? 0 : -EINVAL;
}
""",
    ),
    "a count begins to leave some objects out": (
        """
void add(struct item *i) {
+	if (i->pages)
		i->quota->used += 1;
}
void remove(struct item *i) {
+	if (i->pages)
		i->quota->used -= 1;
}
""",
        """
void add(struct item *i) {
	if (i->pages)
		i->quota->used += 1;
}
void remove(struct item *i) {
+	if (i->pages)
		i->quota->used -= 1;
}
""",
    ),
    "a reader gives up its lock, since the writer now waits": (
        """
void drop(struct item *i) {
+	synchronize_rcu();
	kfree(i->buffer);
}
int peek(struct item *i) {
-	mutex_lock(&i->lock);
	int first = i->buffer[0];
-	mutex_unlock(&i->lock);
	return first;
}
""",
        """
void drop(struct item *i) {
+	mutex_lock(&i->lock);
	kfree(i->buffer);
+	mutex_unlock(&i->lock);
}
int peek(struct item *i) {
+	mutex_lock(&i->lock);
	int first = i->buffer[0];
+	mutex_unlock(&i->lock);
	return first;
}
""",
    ),
    "data in a buffer moves by a header": (
        """
void put(struct item *i, char value) {
-	i->buffer[0] = value;
+	i->buffer[8] = value;
}
char get(struct item *i) {
-	return i->buffer[0];
+	return i->buffer[8];
}
""",
        """
void put(struct item *i, char value) {
	i->buffer[8] = value;
}
char get(struct item *i) {
-	return i->buffer[0];
+	return i->buffer[8];
}
""",
    ),
    "a handle that user space holds gets another form": (
        """
int give(struct item *i, void *user) {
-	unsigned long handle = i->key;
+	unsigned long handle = i->key << 4 | 1;
	return copy_to_user(user, &handle, sizeof(handle));
}
struct list_head *take(unsigned long handle) {
-	return &table[handle & 63];
+	return &table[handle >> 4 & 63];
}
""",
        """
int give(struct item *i, void *user) {
-	unsigned long handle = (unsigned long)i;
+	unsigned long handle = i->key;
	return copy_to_user(user, &handle, sizeof(handle));
}
""",
    ),
    "the words of a handle change places": (
        """
void encode(struct item *i, unsigned *words) {
-	words[0] = i->key >> 32;
-	words[1] = i->key;
+	words[0] = i->key;
+	words[1] = i->key >> 32;
}
_Bool matches(struct item *i, unsigned *words) {
-	return i->key == ((unsigned long)words[0] << 32 | words[1]);
+	return i->key == ((unsigned long)words[1] << 32 | words[0]);
}
""",
        """
_Bool matches(struct item *i, unsigned *words) {
-	return i->key == ((unsigned long)words[0] << 32 | words[1]);
+	return i->key == ((unsigned long)words[1] << 32 | words[0]);
}
""",
    ),
    "a value moves to another member": (
        """
void set(struct item *i, int n) {
-	i->length = n;
+	i->limit = n;
}
int get(struct item *i) {
-	return i->length;
+	return i->limit;
}
""",
        """
int get(struct item *i) {
-	return i->length;
+	return i->length < i->limit ? i->length : i->limit;
}
""",
    ),
}

HARMLESS = {
    "a value is clamped where it is used": """
static __attribute__((noinline)) int take(struct item *i, char *to, int n) {
-	n = n < i->length ? n : i->length;
+	int left = i->length < 64 ? i->length : 64;
+	n = n < left ? n : left;
	memcpy(to, i->buffer, n);
	i->length -= n;
	return n;
}
int read(struct item *i, char *to, int n) {
	int done = 0;
	while (done < n && i->length)
		done += take(i, to + done, n - done);
	return done;
}
""",
    "a greatest value is kept of a number that changes": """
void measure(struct item *i, int n) {
-	n += 8;
+	n += 12;
	if (i->limit < n)
		i->limit = n;
}
""",
    "some bits are set, and the others are kept": """
void mode(struct item *i, int bits) {
-	i->flags = (i->flags & ~07777) | bits;
+	i->flags = (i->flags & ~07777) | (bits & 07777);
}
""",
    "a free moves into a new function that runs later": """
void later(struct item *, void (*)(struct item *));
+static void gone(struct item *i) { kfree(i); }
void drop(struct item *i) {
-	kfree(i);
+	later(i, gone);
}
""",
    "two twins copy a member from one object to another": """
static inline void set_key(struct item *i, unsigned long key) { i->key = key; }
void send(struct item *i, struct item *inner) {
+	set_key(inner, i->key);
	notify(inner);
}
void receive(struct item *i, struct item *inner) {
+	set_key(inner, i->key);
	notify(inner);
}
""",
    "a helper of two calls gains a check": """
static int close_at(struct item *i, int start) {
+	if (i->length - start > 64)
+		return -EINVAL;
-	i->pages = i->length - start;
+	i->pages = (unsigned char)(i->length - start);
	return 0;
}
int one(struct item *i) { return close_at(i, 4); }
int two(struct item *i) { return close_at(i, 8); }
""",
}
