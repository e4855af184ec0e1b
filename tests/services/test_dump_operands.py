"""The operands of PHIs and of inline assembly, as gcc's dump writes them."""

from hypothesis import given
from hypothesis import strategies as st

from livesmith_builder.audit.statements.assembly import assembly
from livesmith_builder.audit.statements.branches import phi_arms
from livesmith_kernel.binary.gimple import Statement

NAMES = st.from_regex(r"[a-z]{0,4}_[1-9][0-9]?(\(D\))?", fullmatch=True)
VALUES = NAMES | st.sampled_from(["0B", "-22", "&table[3]", "&MEM[(struct a *)p_1 + 8B].b"])
OPERANDS = st.lists(st.tuples(st.sampled_from("rm"), VALUES), max_size=4)


@given(st.lists(st.tuples(VALUES, st.integers(2, 999)), min_size=1, max_size=6))
def test_each_arm_of_a_phi_is_read_with_its_block(arms):
    text = ", ".join(f"{value}({block})" for value, block in arms)
    assert phi_arms(f"PHI <{text}>") == arms


@given(OPERANDS, OPERANDS)
def test_assembly_writes_just_the_memory_among_its_outputs(outputs, inputs):
    groups = (
        ", ".join(f'"{sign}{constraint}" {value}' for constraint, value in group)
        for sign, group in (("=", outputs), ("", inputs))
    )
    code = assembly(Statement("a.c", 1, '__asm__("add %1, %0" : {} : {} : "cc")'.format(*groups)))
    assert code.outputs == tuple(value for _, value in outputs)
    assert code.inputs == tuple(value for _, value in inputs)
    assert code.written == tuple(value for constraint, value in outputs if constraint == "m")
