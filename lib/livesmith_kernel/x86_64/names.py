"""What the kernel's tree and the tools call this architecture."""

MACHINE = "x86_64"  # as in `uname -m`
SRCARCH = "x86"
ARCH_FOLDER = f"arch/{SRCARCH}"
ARCH_INCLUDE = f"{ARCH_FOLDER}/include"
# A pattern for the start of a path.
OTHER_ARCH_FOLDER = rf"arch/(?!{SRCARCH}/)"
BFD_TARGET = "elf64-x86-64"
CLANG_TARGET = "x86_64-linux-gnu"
QEMU = "qemu-system-x86_64"
# Where the kernel puts its modules, as QEMU's -dfilter takes it.
MODULE_AREA = "0xffffffffa0000000+0x5f000000"
