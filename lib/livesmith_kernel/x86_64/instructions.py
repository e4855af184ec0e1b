"""The few instructions and types of relocation that are read from an object's bytes."""

R_NONE, R_PC32, R_PLT32, R_32S = 0, 2, 4, 11
# In code, these count from the end of the field.
RELATIVE = (R_PC32, R_PLT32)
# For each, another type that gives the same bytes.
SYNONYMS = {R_PC32: R_PLT32, R_PLT32: R_PC32}
ENDBR = bytes.fromhex("f30f1efa")
NOP = b"\x90"
# The call to __fentry__ is a function's first instruction, or follows an ENDBR.
FENTRY_OFFSETS = (0, len(ENDBR))

_CALL, _JUMP, _ESCAPE, _CONDITIONAL = 0xE8, 0xE9, 0x0F, range(0x80, 0x90)


def is_branch_displacement(code: bytes, at: int) -> bool:
    """Whether the four bytes from `at` on follow the opcode of a direct call or jump."""
    is_conditional = at > 1 and code[at - 2] == _ESCAPE and code[at - 1] in _CONDITIONAL
    return is_conditional or (at > 0 and code[at - 1] in (_CALL, _JUMP))


def immediate_size(before: bytes) -> int:
    """Of the instruction whose displacement from %rip follows these bytes.

    That counts from the instruction's end. Without this, `cmpb $0, flag(%rip)` would seem to read
    the variable before `flag`, in a section that several share.
    """
    far, prefix, opcode, form = before.rjust(4, b"\0")
    operation = form >> 3 & 7
    if form & 0xC7 != 5:
        return 0
    if prefix == 0x0F:
        return int(opcode == 0xBA)
    if opcode in (0x6B, 0x80, 0x83, 0xC0, 0xC1, 0xC6) or (opcode, operation) == (0xF6, 0):
        return 1
    if opcode in (0x69, 0x81, 0xC7) or (opcode, operation) == (0xF7, 0):
        return 2 if prefix == 0x66 or (far == 0x66 and prefix >> 4 == 4) else 4
    return 0
