// Graphics buffers of the virtual GEM device: handles, names, mappings, dma-buf sharing and fences.
// options: DRM_VGEM SYNC_FILE
#include "steps.h"

#include <glob.h>
#include <linux/dma-buf.h>
#include <linux/sync_file.h>

// DRM's headers are not among those that the C library needs, so its requests are given here.
struct dumb { uint32_t height, width, depth, flags, handle, pitch; uint64_t size; };
struct mapping { uint32_t handle, unused; uint64_t offset; };
struct named { uint32_t name, handle; uint64_t size; };
struct prime { uint32_t handle, flags; int fd; };
struct fence { uint32_t handle, writes, fence, unused; };
#define GEM_CLOSE _IOW('d', 0x09, uint32_t[2])
#define GEM_FLINK _IOWR('d', 0x0a, uint32_t[2])
#define GEM_OPEN _IOWR('d', 0x0b, struct named)
#define HANDLE_TO_FD _IOWR('d', 0x2d, struct prime)
#define FD_TO_HANDLE _IOWR('d', 0x2e, struct prime)
#define FENCE_ATTACH _IOWR('d', 0x41, struct fence)
#define FENCE_SIGNAL _IOW('d', 0x42, uint32_t[2])
#define CREATE_DUMB _IOWR('d', 0xb2, struct dumb)
#define MAP_DUMB _IOWR('d', 0xb3, struct mapping)

enum { SIDE = 64, SIZE = SIDE * SIDE * 4 };
static int card;
static uint32_t standing;

static int open_card(void)
{
	glob_t found;
	int fd;

	if (glob("/sys/devices/platform/vgem/drm/card*", 0, NULL, &found))
		return -1;
	fd = open(text("/dev/dri/%s", basename(*found.gl_pathv)), O_RDWR);
	globfree(&found);
	return fd;
}

static uint32_t new_buffer(void)
{
	struct dumb buffer = {SIDE, SIDE, 32};
	struct mapping place = {TRY(ioctl(card, CREATE_DUMB, &buffer)) ?: buffer.handle};

	TRY(ioctl(card, MAP_DUMB, &place));
	char *pixels = mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, card, place.offset);
	fill(pixels, SIZE, 1);
	munmap(pixels, SIZE);
	return buffer.handle;
}

static void fences(uint32_t handle, int shared)
{
	struct dma_buf_export_sync_file exported = {DMA_BUF_SYNC_RW};
	struct fence fence = {handle, 1};
	struct sync_file_info info = {};

	SHOW(ioctl(card, FENCE_ATTACH, &fence));
	SHOW(poll(&(struct pollfd){shared, POLLIN}, 1, 0));
	SHOW(ioctl(shared, DMA_BUF_IOCTL_EXPORT_SYNC_FILE, &exported));
	SHOW(ioctl(card, FENCE_SIGNAL, (uint32_t[2]){fence.fence}));
	SHOW(readable(exported.fd) + readable(shared));
	SHOW(ioctl(exported.fd, SYNC_IOC_FILE_INFO, &info) ?: info.status);
	close(exported.fd);
}

static void share(uint32_t handle)
{
	struct prime prime = {handle, O_RDWR};
	uint32_t link[2] = {handle};
	int other = TRY(open_card());

	SHOW(ioctl(card, HANDLE_TO_FD, &prime) ?: lseek(prime.fd, 0, SEEK_END));
	SHOW(ioctl(other, FD_TO_HANDLE, &prime) ?: prime.handle);
	char *pixels = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, prime.fd, 0);
	TRY(ioctl(prime.fd, DMA_BUF_IOCTL_SYNC, &(struct dma_buf_sync){DMA_BUF_SYNC_READ}));
	SHOW(pixels == MAP_FAILED ? -1L : digest(pixels, SIZE));
	munmap(pixels, SIZE);
	fences(handle, prime.fd);
	struct named named = {TRY(ioctl(card, GEM_FLINK, link)) ?: link[1]};
	SHOW(ioctl(other, GEM_OPEN, &named) ?: named.size);
	close(prime.fd), close(other);
}

void make(void)
{
	sh("modprobe vgem");
	card = TRY(open_card());
	standing = new_buffer();
}

void use(void)
{
	uint32_t brief = new_buffer();

	share(standing), share(brief);
	SHOW(ioctl(card, GEM_CLOSE, (uint32_t[2]){brief}));
}

void destroy(void)
{
	SHOW(close(card));
}
