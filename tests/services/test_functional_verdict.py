import pytest

from livesmith_contracts.evidence import CheckRun
from livesmith_verifier.functional import verdict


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
