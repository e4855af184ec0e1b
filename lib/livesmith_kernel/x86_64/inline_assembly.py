"""What the templates of the kernel's inline assembly do."""

import re

# Barriers, annotations, BUG and WARN, jump labels, tests, reads of the CPU, and user memory.
WITHOUT_TRACE = re.compile(
    r'""|\.byte 0x0f, 0x0b|__jump_table|\.altinstr_aux|^[^a-z]*(\d+: *)?\.pushsection \.discard\S+ '
    r'[^;]*\.popsection"$|lock; addl \$0|[lsm]fence|rep; nop|"(bt|test)[bwlq]? |%%gs:|"mov %%cr'
    r"|rd(tsc|msr|rand|seed|pid)|cpuid|prefetch|preempt_schedule|__(put|get)_user|pushf|\b(cli|sti)\b"
    r"|pv_ops\.(irq\.|\w+\.read_|\w+\.\w+_val\b|\w+\.make_)|\b(stac|clac)\b|0x0f,0x01,0xc[ab]"
)
# The kernel names the word that a bit operation changes among its inputs.
CHANGES_AN_INPUT = re.compile(r"\bbt[src]")
