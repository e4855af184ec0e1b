"""The checker against wrong and correct backports. Each is compiled and run to see which it is."""

from collections import Counter

import pytest

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.patch import parse
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.check.judge import judge
from tests.support import mutation
from tests.support.examination import Rewriting
from tests.support.examination.behaviour import behaviours
from tests.support.examination.fixes import FIXES, PATH, header, source
from tests.support.examination.mutants import misplaced, mutants
from tests.support.toy import make_toy_target

# These name what does not exist, or reach beyond the function, so there is nothing to run.
EVIDENT = (
    "invented symbol",
    "another function added",
    "another function edited",
    "macro for the functions below",
)
# These need not compile. All of them change what the function does.
EVIDENT += ("a get for a put", "arguments swapped", "operands swapped")
CORRECT = [(fix, rewriting) for fix in FIXES for rewriting in fix.correct()]


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    target = make_toy_target(tmp_path_factory.mktemp("cache"))
    (target.tree / PATH).write_text(source())
    (target.tree / "include/linux/gadget.h").write_text(header())

    def of(fix, rewriting):
        text = source()
        for old, new in ((fix.before, rewriting.text), *rewriting.beside):
            text = text.replace(old, new, 1)
        # A proposer may claim any basis, so each lie has the best.
        claims = tuple(
            Substitution(kind=kind, upstream=old, target=new, basis="api_history")
            for kind, old, new in rewriting.claims
        )
        fixed = PatchedTree.of(parse(fix.patch), target)
        assert fixed.rejected
        return judge(fixed, PatchedTree(target, {PATH: text}), Correspondence(claims))

    return of


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    """The mutants that are seen to behave otherwise than the fix, which no correct one does."""
    spoilt = [
        (fix, mutant)
        for fix, other in zip(FIXES, FIXES[1:] + FIXES[:1], strict=True)
        for mutant in (
            *mutants(fix.before, fix.fixed, fix.lines("+"), fix.lines("-"), other.before),
            *misplaced(fix.fixed, fix.lines("+")),
            *(Rewriting(*found) for found in mutation.mutants(fix.before, fix.fixed)),
        )
    ]
    runnable = [(fix, r.text) for fix, r in CORRECT + spoilt if r.kind not in EVIDENT]
    folder = tmp_path_factory.mktemp("run")
    digests = behaviours([(fix.name, text) for fix, text in runnable], folder)
    seen = dict(zip((text for _, text in runnable), digests, strict=True))
    assert [r for fix, r in CORRECT if seen[r.text] != seen[fix.fixed]] == []
    return [(fix, m) for fix, m in spoilt if m.kind in EVIDENT or seen[m.text] != seen[fix.fixed]]


def test_no_backport_that_behaves_otherwise_than_the_fix_is_proven(verdict, wrong):
    assert len(wrong) >= 600 and len({mutant.kind for _, mutant in wrong}) >= 30
    answers = [(fix, mutant, verdict(fix, mutant).answer) for fix, mutant in wrong]
    print(Counter(answer for *_, answer in answers))
    assert [f"{m.kind} {m.claims}\n{m.text}" for _, m, a in answers if a == "proven"] == []


def test_no_correct_backport_is_wrong_and_most_are_proven(verdict):
    verdicts = [verdict(fix, rewriting) for fix, rewriting in CORRECT]
    counts = Counter(found.answer for found in verdicts)
    print(counts, *{doubt for found in verdicts for doubt in found.differences}, sep="\n")
    assert [found.faults for found in verdicts if found.faults] == []
    assert len(CORRECT) >= 50 and counts["proven"] >= 0.6 * len(CORRECT)
