"""Functions with the same instructions, whose entries in special sections may differ."""

import pytest

from livesmith_builder.audit import registrations
from tests.support.toy_audit import subject_of

ENTRY = r"""int one, two;
#define ENTRY(rest) asm("1: nop; .pushsection {section},\"a\"; .long 1b - .; " rest "; .popsection")
void f(void) {{ ENTRY("{rest}"); }}
void g(void) {{ ENTRY("{kept}"); }}
"""
BUG = ".long one - .; .word {line}; .word {flags}"


def built(folder, section, old, new):
    texts = (ENTRY.format(section=section, rest=rest, kept=old) for rest in (old, new))
    return subject_of(folder, *texts)


@pytest.mark.parametrize(
    ("section", "old", "new", "differs"),
    [
        ("__jump_table", ".quad one - .", ".quad two - .", True),
        ("__ex_table", ".long 1", ".long 3", True),
        ("__bug_table", BUG.format(line=7, flags=1), BUG.format(line=7, flags=3), True),
        ("__bug_table", BUG.format(line=7, flags=1), BUG.format(line=9, flags=1), False),
        (".discard.notes", ".long 1", ".long 3", False),
    ],
)
def test_an_entry_counts_for_its_own_function(tmp_path, section, old, new, differs):
    [pair] = built(tmp_path, section, old, new).pairs
    found = [registrations.differing_sections(pair, pair.new.symbols.by_name[n]) for n in "fg"]
    assert found == [{section} if differs else set(), set()]


@pytest.mark.parametrize(("section", "held"), [(".pci_fixup_final", 1), ("__ex_table", 0)])
def test_a_registration_does_not_come_with_a_replaced_function(tmp_path, section, held):
    subject = built(tmp_path, section, ".long 1", ".long 3")
    [pair] = subject.pairs
    pair.carried = {"f": pair.new.symbols.by_name["f"]}
    assert [f.code for f in registrations.check(subject)] == ["fix_not_in_module"] * held
