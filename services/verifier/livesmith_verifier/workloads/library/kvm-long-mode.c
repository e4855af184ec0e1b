// A 64-bit KVM guest with paging, faults, hypercalls, filtered MSRs, SMM and a guest of its own.
// options: KVM KVM_AMD
#include "steps.h"

#include <linux/kvm.h>

enum { MEMORY = 64 * PAGE, START = 0x1000, TABLES = 0x4000, GDT = 0x8000, IDT = 0x9000,
       STACK = 0xb000, NESTED = 0xe000, SMM_ENTRY = 0x38000 };
static int vm, cpu;
static struct kvm_run *state;
static uint8_t *memory;

// Port 0x10 takes a value to print. Ports from 0x11 ask for an event, and 0x1f ends the run.
extern const char code[], on_fault[], on_interrupt[], code_end[];
asm(".pushsection .rodata\n"
    ".macro set_msr number, value\n"
    "	mov $\\number, %ecx\n	mov $\\value, %eax\n	xor %edx, %edx\n	wrmsr\n"
    ".endm\n"
    "code:\n"
    // A page is mapped somewhere else, and read through its new address.
    "	movl $0x55, 0x20000\n	movq $0x20003, 0x7000 + 8 * 0x21\n	invlpg 0x21000\n"
    "	mov 0x21000, %eax\n	out %eax, $0x10\n	mov %cr3, %rax\n	mov %rax, %cr3\n"
    // The clock, stolen time and an end of interrupt that are shared with the host.
    "	set_msr 0x4b564d01, 0xc001\n	set_msr 0x4b564d00, 0xc100\n"
    "	set_msr 0x4b564d03, 0xc201\n	set_msr 0x4b564d04, 0xc301\n"
    "	mov $1, %eax\n	vmmcall\n	out %eax, $0x10\n"
    "	mov $99, %eax\n	vmmcall\n	out %eax, $0x10\n"
    "	mov $0x174, %ecx\n	rdmsr\n	out %eax, $0x10\n"
    "	set_msr 0x10, 0\n	set_msr 0x2ff, 0xc06\n"
    // A page that is not mapped, and an MSR that does not exist. Both instructions have two bytes.
    "	mov $0x100000, %ebx\n	mov (%rbx), %eax\n	mov $0x1234567, %ecx\n	rdmsr\n"
    // The local APIC interrupts its own CPU, at once and by its timer.
    "	set_msr 0x1b, 0xfee00d00\n	set_msr 0x80f, 0x1ff\n	set_msr 0x830, 0x40040\n	sti\n	hlt\n	cli\n"
    "	set_msr 0x832, 0x40\n	set_msr 0x83e, 0xb\n	set_msr 0x838, 100000\n	sti\n	hlt\n	cli\n"
    "	out %al, $0x11\n	nop\n	out %al, $0x12\n	nop\n"
    // Its own guest runs until it halts, if this CPU has SVM.
    "	mov $0x80000001, %eax\n	cpuid\n	test $4, %cl\n	jz 1f\n"
    "	set_msr 0xc0000080, 0x1500\n	set_msr 0xc0010117, 0xd000\n"
    "	mov $0xe000, %eax\n	clgi\n	vmsave\n	vmload\n	vmrun\n	stgi\n"
    "	mov 0xe070, %eax\n	out %eax, $0x10\n"
    "1:	out %al, $0x1f\n"
    "on_fault:\n"
    "	pop %rax\n	add $0x100, %eax\n	out %eax, $0x10\n	addq $2, (%rsp)\n	iretq\n"
    "on_interrupt:\n"
    "	set_msr 0x80b, 0\n	mov $0x40, %eax\n	out %eax, $0x10\n	iretq\n"
    "code_end:\n"
    ".popsection");

static void set_gate(int vector, const char *handler)
{
	((uint64_t *)(memory + IDT))[2 * vector] = 0x8e0000080000 | (START + (handler - code));
}

// The control block of a guest in real mode, whose one instruction is intercepted.
static void describe_nested_guest(void)
{
	enum { HALT = 0xf000, CODE_SEGMENT = 0x410, EFER = 0x4d0, CR0 = 0x558, FLAGS = 0x570, IP = 0x578 };
	uint32_t *words = (void *)(memory + NESTED);

	memory[HALT] = 0xf4;
	words[3] = 1 << 24, words[4] = 1, words[0x58 / 4] = 1;
	words[CODE_SEGMENT / 4] = 0x9b0000, words[CODE_SEGMENT / 4 + 1] = 0xffff;
	words[EFER / 4] = 0x1000, words[CR0 / 4] = 0x10, words[FLAGS / 4] = 2, words[IP / 4] = HALT;
}

static void lay_out_memory(void)
{
	uint64_t *tables = (void *)(memory + TABLES), *segments = (void *)(memory + GDT);

	memcpy(memory + START, code, code_end - code);
	for (int level = 0; level < 3; level++)
		tables[level * 512] = (TABLES + (level + 1) * PAGE) | 3;
	for (int page = 0; page < MEMORY / PAGE; page++)
		tables[3 * 512 + page] = page * PAGE | 3;
	segments[1] = 0xaf9b000000ffff, segments[2] = 0xcf93000000ffff;
	set_gate(13, on_fault), set_gate(14, on_fault);
	set_gate(2, on_interrupt), set_gate(0x40, on_interrupt);
	// In SMM it prints a value, and resumes.
	memcpy(memory + SMM_ENTRY, "\x66\xb8\x33\0\0\0\x66\xe7\x10\x0f\xaa", 11);
	describe_nested_guest();
}

static void create(int kvm)
{
	struct {
		struct kvm_cpuid2 header;
		struct kvm_cpuid_entry2 entries[100];
	} features = {{100}};
	struct kvm_msr_filter filter = {.ranges = {{KVM_MSR_FILTER_READ, 1, 0x174, (uint8_t[8]){0}}}};
	struct kvm_segment data = {0, ~0u, 16, 3, 1, 0, 1, 1, 0, 1};
	struct kvm_sregs segments;

	vm = TRY(ioctl(kvm, KVM_CREATE_VM, 0));
	TRY(ioctl(vm, KVM_SET_TSS_ADDR, 0xfffbd000));
	TRY(ioctl(vm, KVM_CREATE_IRQCHIP));
	// System management mode has an address space of its own.
	for (int space = 0; space < 2; space++)
		TRY(ioctl(vm, KVM_SET_USER_MEMORY_REGION,
			  &(struct kvm_userspace_memory_region){space << 16, 0, 0, MEMORY, ADDRESS(memory)}));
	TRY(ioctl(vm, KVM_ENABLE_CAP,
		  &(struct kvm_enable_cap){KVM_CAP_X86_USER_SPACE_MSR, 0, {KVM_MSR_EXIT_REASON_FILTER}}));
	TRY(ioctl(vm, KVM_X86_SET_MSR_FILTER, &filter));
	cpu = TRY(ioctl(vm, KVM_CREATE_VCPU, 0));
	state = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, cpu, 0);
	TRY(ioctl(kvm, KVM_GET_SUPPORTED_CPUID, &features));
	TRY(ioctl(cpu, KVM_SET_CPUID2, &features));
	TRY(ioctl(cpu, KVM_X86_SETUP_MCE, &(uint64_t){0x104}));
	TRY(ioctl(cpu, KVM_GET_SREGS, &segments));
	segments.ds = segments.es = segments.ss = data;
	segments.cs = (struct kvm_segment){0, ~0u, 8, 11, 1, 0, 0, 1, 1, 1};
	segments.gdt = (struct kvm_dtable){GDT, 23}, segments.idt = (struct kvm_dtable){IDT, PAGE - 1};
	segments.cr0 = 0x80010031, segments.cr3 = TABLES, segments.cr4 = 0x20, segments.efer = 0x500;
	TRY(ioctl(cpu, KVM_SET_SREGS, &segments));
	TRY(ioctl(cpu, KVM_SET_REGS, &(struct kvm_regs){.rip = START, .rsp = STACK, .rflags = 2}));
}

static void run(void)
{
	for (int exits = 0; exits < 30; exits++) {
		int result;
		// A livepatch transition interrupts it as a signal would.
		while ((result = ioctl(cpu, KVM_RUN, 0)) < 0 && errno == EINTR)
			continue;
		if (TRY(result) < 0)
			return;
		if (state->exit_reason == KVM_EXIT_X86_RDMSR) {
			state->msr.data = state->msr.index + 1;
		} else if (state->exit_reason != KVM_EXIT_IO || state->io.port == 0x1f) {
			printf("exit %u\n", state->exit_reason);
			return;
		} else if (state->io.port == 0x10) {
			printf("%#x\n", *(uint32_t *)((char *)state + state->io.data_offset));
		} else {
			TRY(ioctl(cpu, state->io.port == 0x11 ? KVM_NMI : KVM_SMI));
		}
	}
}

void use(void)
{
	struct kvm_x86_mce corrected = {1ul << 63, .bank = 1};
	struct kvm_translation address = {0x21000};
	uint64_t offset;
	struct kvm_device_attr counter = {0, KVM_VCPU_TSC_CTRL, KVM_VCPU_TSC_OFFSET, ADDRESS(&offset)};
	struct kvm_pmu_event_filter no_events = {KVM_PMU_EVENT_DENY};

	sh("modprobe --quiet kvm_amd || modprobe --quiet kvm_intel");
	int kvm = TRY(open("/dev/kvm", O_RDWR));
	if (kvm < 0)
		return;
	memory = (uint8_t *)anonymous(MEMORY);
	lay_out_memory();
	create(kvm);
	alarm(15);
	run();
	alarm(0);
	SHOW(*(uint32_t *)(memory + 0xc000) > 0);
	SHOW(ioctl(cpu, KVM_TRANSLATE, &address) ?: address.physical_address);
	SHOW(ioctl(cpu, KVM_X86_SET_MCE, &corrected));
	SHOW(ioctl(cpu, KVM_KVMCLOCK_CTRL));
	SHOW(ioctl(cpu, KVM_GET_DEVICE_ATTR, &counter) ?: ioctl(cpu, KVM_SET_DEVICE_ATTR, &counter));
	SHOW(ioctl(cpu, KVM_SET_TSC_KHZ, ioctl(cpu, KVM_GET_TSC_KHZ)));
	SHOW(ioctl(vm, KVM_SET_PMU_EVENT_FILTER, &no_events));
	SHOW(munmap(state, 2 * PAGE) | munmap(memory, MEMORY) | close(cpu) | close(vm));
}
