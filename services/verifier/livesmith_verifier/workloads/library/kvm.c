// A small KVM guest that does port and memory I/O and takes interrupts, and its saved state.
// options: KVM KVM_AMD
#include "steps.h"

#include <linux/kvm.h>
#include <linux/kvm_para.h>
#include <sys/eventfd.h>

enum { MEMORY = 16 * PAGE, START = 0x1000, HANDLER = 0x1100, COUNTER = 0x3000 };
static int kvm, run_size;
static struct guest {
	int vm, cpu, doorbell, interrupt;
	struct kvm_run *run;
	uint8_t *memory;
} standing;

// Real mode. Memory ends at 0x10000, so that segment 0x2000 is I/O.
extern const char code[], code_end[], handler[], handler_end[];
asm(".pushsection .rodata\n.code16\n"
    "code:\n"
    "	mov $0x2000, %ax\n	mov %ax, %es\n"
    "	incw 0x3000\n"
    "	movw $0x1234, %es:0\n	addw $3, %es:2\n"
    "	mov $0x1000, %si\n	mov $8, %di\n	mov $2, %cx\n	rep movsb\n"
    "	in $0x10, %al\n	out %al, $0x11\n"
    "	out %al, $0x12\n"
    "	xor %eax, %eax\n	cpuid\n	mov %ebx, %eax\n	out %eax, $0x11\n"
    "	mov $0x174, %ecx\n	mov $0x77, %eax\n	xor %edx, %edx\n	wrmsr\n	rdmsr\n	out %al, $0x11\n"
    "	mov %cr0, %eax\n	mov %eax, %cr0\n	mov %eax, %dr0\n"
    "	mov $0x11, %al\n	out %al, $0x20\n	mov $0x20, %al\n	out %al, $0x21\n"
    "	mov $4, %al\n	out %al, $0x21\n	mov $1, %al\n	out %al, $0x21\n"
    "	mov $0xdf, %al\n	out %al, $0x21\n	in $0x61, %al\n"
    "	out %al, $0x13\n"
    "	sti\n1:	hlt\n	jmp 1b\n"
    "code_end:\n"
    "handler:\n"
    "	mov $0x20, %al\n	out %al, $0x20\n	out %al, $0x14\n"
    "handler_end:\n"
    ".code64\n.popsection");

static int set_memory(struct guest *guest, int slot, int flags, long address, long size)
{
	return ioctl(guest->vm, KVM_SET_USER_MEMORY_REGION,
		     &(struct kvm_userspace_memory_region){slot, flags, address, size, ADDRESS(guest->memory)});
}

static void create(struct guest *guest)
{
	struct {
		struct kvm_cpuid2 header;
		struct kvm_cpuid_entry2 entries[100];
	} features = {{100}};

	guest->vm = TRY(ioctl(kvm, KVM_CREATE_VM, 0));
	guest->memory = (uint8_t *)anonymous(MEMORY);
	memcpy(guest->memory + START, code, code_end - code);
	memcpy(guest->memory + HANDLER, handler, handler_end - handler);
	((uint32_t *)guest->memory)[0x25] = HANDLER;
	TRY(ioctl(guest->vm, KVM_SET_TSS_ADDR, 0xfffbd000));
	TRY(ioctl(guest->vm, KVM_CREATE_IRQCHIP));
	TRY(ioctl(guest->vm, KVM_CREATE_PIT2, &(struct kvm_pit_config){KVM_PIT_SPEAKER_DUMMY}));
	TRY(set_memory(guest, 0, KVM_MEM_LOG_DIRTY_PAGES, 0, MEMORY));
	guest->doorbell = eventfd(0, EFD_NONBLOCK), guest->interrupt = eventfd(0, 0);
	TRY(ioctl(guest->vm, KVM_IOEVENTFD, &(struct kvm_ioeventfd){0, 0x12, 1, guest->doorbell,
								     KVM_IOEVENTFD_FLAG_PIO}));
	TRY(ioctl(guest->vm, KVM_IRQFD, &(struct kvm_irqfd){guest->interrupt, 5}));
	guest->cpu = TRY(ioctl(guest->vm, KVM_CREATE_VCPU, 0));
	guest->run = mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, guest->cpu, 0);
	TRY(ioctl(kvm, KVM_GET_SUPPORTED_CPUID, &features));
	TRY(ioctl(guest->cpu, KVM_SET_CPUID2, &features));
}

static void run(struct guest *guest)
{
	struct kvm_run *state = guest->run;
	struct kvm_sregs segments;
	eventfd_t rings = 0;
	uint64_t dirty = 0;

	TRY(ioctl(guest->cpu, KVM_GET_SREGS, &segments));
	segments.cs.base = segments.cs.selector = 0;
	TRY(ioctl(guest->cpu, KVM_SET_SREGS, &segments));
	TRY(ioctl(guest->cpu, KVM_SET_REGS, &(struct kvm_regs){.rip = START, .rsp = 0x8000, .rflags = 2}));
	guest->memory[COUNTER] = 0;
	for (int exits = 0; exits < 20; exits++) {
		int result;
		// A livepatch transition interrupts it as a signal would.
		while ((result = ioctl(guest->cpu, KVM_RUN, 0)) < 0 && errno == EINTR)
			continue;
		if (TRY(result) < 0)
			break;
		uint8_t *data = (uint8_t *)state + state->io.data_offset;
		if (state->exit_reason == KVM_EXIT_MMIO) {
			if (!state->mmio.is_write)
				memset(state->mmio.data, 5, 8);
			printf("memory %llx: %u bytes, %x\n", state->mmio.phys_addr, state->mmio.len, *state->mmio.data);
		} else if (state->exit_reason != KVM_EXIT_IO) {
			printf("exit %u\n", state->exit_reason);
			break;
		} else if (state->io.port == 0x10) {
			*data = 0x42;
		} else if (state->io.port == 0x13) {
			eventfd_write(guest->interrupt, 1);
		} else {
			printf("port %x: %x\n", state->io.port, *data);
			if (state->io.port == 0x14)
				break;
		}
	}
	// This finishes the last instruction.
	state->immediate_exit = 1;
	ioctl(guest->cpu, KVM_RUN, 0);
	state->immediate_exit = 0;
	eventfd_read(guest->doorbell, &rings);
	TRY(ioctl(guest->vm, KVM_GET_DIRTY_LOG, &(struct kvm_dirty_log){0, .dirty_bitmap = &dirty}));
	printf("counter %d, %lu rings, its page is dirty: %d\n", guest->memory[COUNTER], rings,
	       !!(dirty & 1 << COUNTER / PAGE));
}

// What a migration does: each part of the state is read, and written back.
static void save_and_restore(struct guest *guest)
{
#define PART(owner, name) {#name, guest->owner, KVM_GET_##name, KVM_SET_##name}
	struct {
		const char *name;
		int owner;
		unsigned long get, set;
	} parts[] = {
		PART(cpu, FPU), PART(cpu, XSAVE), PART(cpu, SREGS2), PART(cpu, LAPIC),
		PART(cpu, VCPU_EVENTS), PART(cpu, DEBUGREGS), PART(cpu, MP_STATE), PART(vm, IRQCHIP),
		PART(vm, PIT2), PART(vm, CLOCK),
	};
	static uint32_t buffer[4096], listed[1024];
	int restored = 0;

	EACH(part, parts) {
		memset(buffer, 0, sizeof buffer);
		printf("%s %s, ", part->name,
		       outcome(ioctl(part->owner, part->get, buffer) ?: ioctl(part->owner, part->set, buffer)));
	}
	memset(buffer, 0, sizeof buffer);
	((struct kvm_nested_state *)buffer)->size = sizeof buffer;
	SHOW(ioctl(guest->cpu, KVM_GET_NESTED_STATE, buffer) ?: ioctl(guest->cpu, KVM_SET_NESTED_STATE, buffer));
	*listed = LENGTH(listed) - 1;
	TRY(ioctl(kvm, KVM_GET_MSR_INDEX_LIST, listed));
	for (int i = 1; i <= *listed; i++) {
		struct {
			struct kvm_msrs header;
			struct kvm_msr_entry entry;
		} one = {{1}, {listed[i]}};
		// Hyper-V's registers act when they are written.
		restored += ioctl(guest->cpu, KVM_GET_MSRS, &one) == 1 &&
			    (listed[i] >> 28 == 4 && listed[i] < 0x4b000000 ? 1 : ioctl(guest->cpu, KVM_SET_MSRS, &one) == 1);
	}
	SHOW(restored);
}

static void reconfigure(struct guest *guest)
{
	struct {
		struct kvm_irq_routing header;
		struct kvm_irq_routing_entry entries[2];
	} routes = {{2}, {{5, KVM_IRQ_ROUTING_IRQCHIP, .u.irqchip = {KVM_IRQCHIP_IOAPIC, 5}},
			  {30, KVM_IRQ_ROUTING_MSI, .u.msi = {0xfee00000, 0, 0x40}}}};
	struct kvm_translation address = {START};
	struct kvm_coalesced_mmio_zone zone = {0x30000, PAGE};
	int vm = guest->vm, capabilities = 0;

	for (int i = 0; i < 220; i++)
		capabilities += ioctl(vm, KVM_CHECK_EXTENSION, i) > 0;
	SHOW(capabilities);
	SHOW(set_memory(guest, 1, KVM_MEM_READONLY, 0x100000, PAGE));
	SHOW(set_memory(guest, 2, 0, 0x100000, PAGE));
	SHOW(set_memory(guest, 1, KVM_MEM_READONLY, 0x200000, PAGE) | set_memory(guest, 1, 0, 0, 0));
	SHOW(ioctl(vm, KVM_REGISTER_COALESCED_MMIO, &zone) | ioctl(vm, KVM_UNREGISTER_COALESCED_MMIO, &zone));
	SHOW(ioctl(vm, KVM_SET_GSI_ROUTING, &routes));
	SHOW(ioctl(vm, KVM_IRQ_LINE, &(struct kvm_irq_level){{5}, 1}));
	SHOW(ioctl(vm, KVM_SIGNAL_MSI, &(struct kvm_msi){0xfee00000, 0, 0x41}));
	SHOW(ioctl(vm, KVM_IRQFD, &(struct kvm_irqfd){guest->interrupt, 5, KVM_IRQFD_FLAG_DEASSIGN}));
	SHOW(ioctl(guest->cpu, KVM_TRANSLATE, &address) ?: address.physical_address);
	SHOW(ioctl(guest->cpu, KVM_SET_GUEST_DEBUG, &(struct kvm_guest_debug){KVM_GUESTDBG_ENABLE}));
	SHOW(ioctl(guest->cpu, KVM_NMI));
	SHOW(ioctl(vm, KVM_CREATE_VCPU, 0));
	SHOW(close(ioctl(vm, KVM_CREATE_VCPU, 1)));
	int statistics = TRY(ioctl(guest->cpu, KVM_GET_STATS_FD, 0));
	SHOW(read(statistics, &routes, sizeof routes));
	close(statistics);
}

static void take_down(struct guest *guest)
{
	munmap(guest->run, run_size);
	munmap(guest->memory, MEMORY);
	SHOW(close(guest->cpu) | close(guest->vm) | close(guest->doorbell) | close(guest->interrupt));
}

void make(void)
{
	sh("modprobe --quiet kvm_amd || modprobe --quiet kvm_intel");
	kvm = TRY(open("/dev/kvm", O_RDWR));
	run_size = TRY(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0));
	if (run_size > 0)
		create(&standing);
}

void use(void)
{
	struct guest brief;

	if (run_size < 0)
		return;
	run(&standing);
	save_and_restore(&standing);
	create(&brief);
	run(&brief);
	reconfigure(&brief);
	take_down(&brief);
}

void destroy(void)
{
	if (run_size > 0)
		take_down(&standing);
}
