import pytest

from livesmith_contracts.evidence import CheckRun
from livesmith_verifier.functional import verdict
from livesmith_verifier.job import VerifyJob
from livesmith_verifier.observations import CheckSeen, Observations
from livesmith_verifier.verification_record import record
from tests.support.facts import MODULE


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ((1, 0, 1), "passed"),
        ((0, 0, 0), "proves_nothing"),
        ((1, 1, 1), "failed"),
        ((0, 1, 0), "failed"),
        ((1, 0, 0), "inconclusive"),
        ((2, 0, 2), "inconclusive"),
        ((1, 137, 1), "inconclusive"),
        ((1, 0, None), "not_run"),
    ],
)
def test_only_a_behaviour_that_comes_and_goes_with_the_patch_passes(statuses, expected):
    runs = [
        None if status is None else CheckRun(return_code=status, output="") for status in statuses
    ]
    assert verdict(*runs) == expected


def seen(*statuses, ran=("f",)):
    runs = [CheckRun(return_code=status, output="") for status in statuses]
    return CheckSeen(dict(zip(("before", "patched", "after"), runs, strict=True)), ran)


@pytest.mark.parametrize(
    ("checks", "level", "overall", "caveat"),
    [
        ({"": seen(1, 0, 1)}, 4, "passed", None),
        ({"": None}, 3, "not_provided", "no functional check,"),
        ({"": seen(1, 0, 1, ran=())}, 3, "proves_nothing", "not seen to run any new code"),
        ({"A": seen(1, 0, 1), "B": seen(1, 0, 1)}, 4, "passed", None),
        ({"A": seen(1, 0, 1), "B": None}, 3, "passed", "no functional check for B,"),
        ({"A": seen(1, 0, 1), "B": seen(0, 0, 0)}, 3, "proves_nothing", "of B also passed without"),
    ],
)
def test_level_4_needs_every_fix_to_be_seen_in_new_code(toy, checks, level, overall, caveat):
    sources = {fix: check and ("sh", b"") for fix, check in checks.items()}
    job = VerifyJob(toy, MODULE, b"", check=sources.pop("", None), fixes=sources)
    observed = Observations(level=3, checks={fix: check for fix, check in checks.items() if check})
    verification = record(job, observed, None)
    assert (verification.level, verification.functional_check.verdict) == (level, overall)
    assert [caveat in sentence for sentence in verification.caveats] == [True] * bool(caveat)
