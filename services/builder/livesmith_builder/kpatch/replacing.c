/*
 * Part of every module, inside kpatch's livepatch-patch-hook.c.
 *
 * The kernel calls no unpatch callback of a livepatch that another replaces. So each module makes
 * those calls for its predecessor, and one that needs them has a system state, by which the kernel
 * refuses a successor that would not. All of this runs under the kernel's klp_mutex.
 *
 * Modules of different releases of livesmith meet here: the ids and struct livesmith_shared stay.
 */
#define LIVESMITH_STATE 0x6c697665736d0001UL
#define LIVESMITH_SHARED 0x6c697665736d0002UL

/* For the id of a shadow variable that must not outlive this module. */
const unsigned long livesmith_own_id = (unsigned long)THIS_MODULE;

void livesmith_undo_if_replaced(struct klp_object *obj);
int livesmith_share_with_successor(const void *thing, unsigned long use, size_t size);
bool livesmith_is_last_sharer(const void *thing);
const void *livesmith_bytes_to_restore(const void *thing);
void livesmith_end_sharing(const void *thing);

#define LIVESMITH_MAX_OBJECTS 4096
static DECLARE_BITMAP(livesmith_marked, LIVESMITH_MAX_OBJECTS);
static void (*livesmith_own_post_patch)(struct klp_object *obj);

static void livesmith_undo(void)
{
	struct klp_object *obj;
	unsigned int i;

	for_each_set_bit(i, livesmith_marked, patch_objects_nr) {
		obj = &lpatch->objs[i];
		if (obj->callbacks.post_unpatch_enabled)
			obj->callbacks.post_unpatch(obj);
		obj->callbacks.post_unpatch_enabled = false;
	}
}

static struct klp_state livesmith_states[] = {
	{ .id = LIVESMITH_STATE, .data = livesmith_undo },
	{ }
};

/* Generated callbacks ask for this. One that a person wrote may count on not being called. */
void livesmith_undo_if_replaced(struct klp_object *obj)
{
	__set_bit(obj - lpatch->objs, livesmith_marked);
	lpatch->states = livesmith_states;
}

/* No task runs the predecessor's functions any more, and the kernel still holds its module. */
static void livesmith_post_patch(struct klp_object *obj)
{
	struct klp_state *replaced = klp_get_prev_state(LIVESMITH_STATE);

	if (replaced)
		((void (*)(void))replaced->data)();
	if (bitmap_empty(livesmith_marked, patch_objects_nr))
		lpatch->states = NULL;
	if (livesmith_own_post_patch)
		livesmith_own_post_patch(obj);
}

static int livesmith_add_callback(void)
{
	struct patch_object *vmlinux = patch_find_object_by_name("vmlinux");

	if (!vmlinux)
		return -ENOMEM;
	if (patch_objects_nr > LIVESMITH_MAX_OBJECTS)
		return -E2BIG;
	livesmith_own_post_patch = vmlinux->callbacks.post_patch;
	vmlinux->callbacks.post_patch = livesmith_post_patch;
	return 0;
}

/* Something that a livepatch and its successor both use, from when that loads until one goes. */
struct livesmith_shared {
	unsigned long use, size, users;
	struct module *newest;
	/* Its bytes before the first of them, and then before the newest. */
	char before[];
};

/* They must agree on the use, and cannot on 0. `size` bytes at `thing` are remembered. */
int livesmith_share_with_successor(const void *thing, unsigned long use, size_t size)
{
	struct livesmith_shared *shared = klp_shadow_get_or_alloc((void *)thing, LIVESMITH_SHARED,
					sizeof(*shared) + 2 * size, GFP_KERNEL, NULL, NULL);

	if (!shared)
		return -ENOMEM;
	if (shared->users && (!use || use != shared->use)) {
		pr_err("cannot take %ps over from the loaded livepatch: disable that first\n", thing);
		return -EBUSY;
	}
	if (size)
		memcpy(shared->before + (shared->users ? size : 0), thing, size);
	shared->use = use;
	shared->size = size;
	shared->users++;
	shared->newest = THIS_MODULE;
	return 0;
}

bool livesmith_is_last_sharer(const void *thing)
{
	struct livesmith_shared *shared = klp_shadow_get((void *)thing, LIVESMITH_SHARED);

	return shared->users == 1;
}

/* What it is to hold once this livepatch has left. NULL if a successor has taken it over. */
const void *livesmith_bytes_to_restore(const void *thing)
{
	struct livesmith_shared *shared = klp_shadow_get((void *)thing, LIVESMITH_SHARED);

	if (shared->users == 1)
		return shared->before;
	return shared->newest == THIS_MODULE ? shared->before + shared->size : NULL;
}

void livesmith_end_sharing(const void *thing)
{
	struct livesmith_shared *shared = klp_shadow_get((void *)thing, LIVESMITH_SHARED);

	if (!--shared->users)
		klp_shadow_free((void *)thing, LIVESMITH_SHARED, NULL);
}
