import pytest

from livesmith_runtime.errors import InputError


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        ("bundle CVE-2026-0001 --kernel-version a --kernel-version=b", "--kernel-version"),
        ("run --cves a --cves b", "--cves"),
        ("retry latest --fixes a CVE-2026-0001 --fixes b", "--fixes"),
        ("token add ana --role read --role approve", "--role"),
    ],
)
def test_an_option_that_takes_one_value_is_refused_with_two(local_command, arguments, option):
    with pytest.raises(InputError, match=f"takes one {option}, and was given 2"):
        local_command(*arguments.split())


def test_an_option_that_takes_several_values_still_does(local_command, tmp_path):
    (tmp_path / "list").write_text("CVE-2026-0001")
    arguments = "run --cves list --offline --offline --kernel-version one --kernel-version two"
    with pytest.raises(InputError, match="one"):
        local_command(*arguments.split())
