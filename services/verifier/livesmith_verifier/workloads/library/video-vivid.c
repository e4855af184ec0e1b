// Video4Linux on its test driver: formats, controls, events, and capture into both kinds of buffer.
// options: VIDEO_VIVID
#include "steps.h"

#include <glob.h>
#include <linux/videodev2.h>

enum { CAPTURE = V4L2_BUF_TYPE_VIDEO_CAPTURE, BUFFERS = 3, FRAME = 320 * 180 * 2 };

// There is one camera, so instances take turns at it.
static int camera(void)
{
	glob_t found;
	int fd = -1;

	sh("modprobe vivid node_types=1 num_inputs=1 input_types=0 no_error_inj=1");
	if (!glob("/sys/devices/platform/vivid.0/video4linux/video*", 0, NULL, &found)) {
		fd = TRY(open(text("/dev/%s", basename(*found.gl_pathv)), O_RDWR));
		globfree(&found);
	}
	TRY(lockf(fd, F_LOCK, 0));
	return fd;
}

static void formats(int fd)
{
	struct v4l2_format format = {CAPTURE, .fmt.pix = {320, 180, V4L2_PIX_FMT_YUYV}};
	struct v4l2_frmsizeenum size = {0, V4L2_PIX_FMT_YUYV};
	struct v4l2_streamparm rate = {CAPTURE, .parm.capture.timeperframe = {1, 30}};
	struct v4l2_fmtdesc each = {0, CAPTURE};
	struct v4l2_capability device;

	SHOW(ioctl(fd, VIDIOC_QUERYCAP, &device) ?: device.device_caps);
	while (!ioctl(fd, VIDIOC_ENUM_FMT, &each))
		each.index++;
	while (!ioctl(fd, VIDIOC_ENUM_FRAMESIZES, &size))
		size.index++;
	printf("%u formats, %u sizes\n", each.index, size.index);
	SHOW(ioctl(fd, VIDIOC_TRY_FMT, &format) ?: ioctl(fd, VIDIOC_S_FMT, &format) ?: format.fmt.pix.sizeimage);
	SHOW(ioctl(fd, VIDIOC_S_PARM, &rate) ?: rate.parm.capture.timeperframe.denominator);
}

static void controls(int fd)
{
	struct v4l2_event_subscription changes = {V4L2_EVENT_CTRL, V4L2_CID_BRIGHTNESS,
						  V4L2_EVENT_SUB_FL_ALLOW_FEEDBACK};
	struct v4l2_query_ext_ctrl each = {};
	struct v4l2_event event;
	int count = 0;

	for (; each.id |= V4L2_CTRL_FLAG_NEXT_CTRL | V4L2_CTRL_FLAG_NEXT_COMPOUND,
	       !ioctl(fd, VIDIOC_QUERY_EXT_CTRL, &each); count++)
		continue;
	printf("%d controls\n", count);
	TRY(ioctl(fd, VIDIOC_SUBSCRIBE_EVENT, &changes));
	for (int level = 127; level <= 128; level++) {
		struct v4l2_ext_control brightness = {V4L2_CID_BRIGHTNESS, .value = level};
		struct v4l2_ext_controls list = {.count = 1, .controls = &brightness};

		SHOW(ioctl(fd, VIDIOC_S_EXT_CTRLS, &list) ?: ioctl(fd, VIDIOC_G_EXT_CTRLS, &list));
		SHOW(poll(&(struct pollfd){fd, POLLPRI}, 1, 0) ? ioctl(fd, VIDIOC_DQEVENT, &event) ?: event.u.ctrl.value : 0);
	}
}

static void capture(int fd, int memory)
{
	struct v4l2_requestbuffers wanted = {BUFFERS, CAPTURE, memory};
	struct v4l2_exportbuffer shared = {CAPTURE};
	char *frames[BUFFERS];

	SHOW(ioctl(fd, VIDIOC_REQBUFS, &wanted) ?: wanted.count);
	for (int i = 0; i < BUFFERS; i++) {
		struct v4l2_buffer buffer = {i, CAPTURE, .memory = memory};

		TRY(ioctl(fd, VIDIOC_QUERYBUF, &buffer));
		if (memory == V4L2_MEMORY_MMAP)
			frames[i] = mmap(NULL, FRAME, PROT_READ, MAP_SHARED, fd, buffer.m.offset);
		else
			buffer.m.userptr = ADDRESS(frames[i] = anonymous(FRAME)), buffer.length = FRAME;
		TRY(ioctl(fd, VIDIOC_QBUF, &buffer));
	}
	printf("export: %s\n", outcome(ioctl(fd, VIDIOC_EXPBUF, &shared) ?: close(shared.fd)));
	TRY(ioctl(fd, VIDIOC_STREAMON, &(int){CAPTURE}));
	for (int i = 0; i < BUFFERS && readable(fd); i++) {
		struct v4l2_buffer buffer = {0, CAPTURE, .memory = memory};

		// The top of the picture shows the time, so only its last line is compared.
		if (!TRY(ioctl(fd, VIDIOC_DQBUF, &buffer)))
			printf("%u bytes, ending in %x\n", buffer.bytesused, digest(frames[buffer.index] + FRAME - 640, 640));
	}
	TRY(ioctl(fd, VIDIOC_STREAMOFF, &(int){CAPTURE}));
	EACH(frame, frames)
		munmap(*frame, FRAME);
	wanted.count = 0;
	TRY(ioctl(fd, VIDIOC_REQBUFS, &wanted));
}

void use(void)
{
	static char frame[FRAME];
	int fd = camera();

	formats(fd);
	controls(fd);
	capture(fd, V4L2_MEMORY_MMAP), capture(fd, V4L2_MEMORY_USERPTR);
	SHOW(read(fd, frame, FRAME));
	close(fd);
}
