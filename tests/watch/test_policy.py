import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_resolver.watch.policy import Policy, read_policy
from livesmith_runtime.errors import InputError

KERNELS = "kernels: [6.1.0-47-amd64]\n"


def read(folder, text, encoding="utf-8", **folders):
    (folder / "policy.yaml").write_bytes(text.encode(encoding))
    return read_policy(folder / "policy.yaml", **folders)


def test_the_manual_shows_the_defaults(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/watch.md").read_text()
    shown = read(tmp_path, max(re.findall(r"```yaml\n(.*?)```", manual, re.S), key=len))
    assert shown.model_copy(update={"rings": ()}) == Policy(kernels=shown.kernels)
    assert [rule.name for rule in shown.ring_rules] == ["canary", "production"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    text = (
        "kernels: 6.10\r\ntake:\r\n#  severity: low\r\nship: {severity: CRITICAL}\r\nfixes: .\r\n"
    )
    policy = read(tmp_path, text, encoding, checks=tmp_path)
    assert (policy.kernels, policy.ship.severity) == (("6.10",), "critical")
    assert policy.fixes == policy.checks == tmp_path


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "`kernels`: field required"),
        ("kernel: [6.1]", "no key `kernel`. Is `kernels` meant?"),
        (KERNELS + "ship: {severty: low}", "`ship`: there is no key `severty`. Is `severity`"),
        (KERNELS + "ship: {severity: hihg}", "`ship.severity` is `hihg`"),
        (KERNELS + "take: {ignore: [CVE-26-1]}", "`take.ignore` is `CVE-26-1`"),
        (KERNELS + "rings: [{name: a, soak: 5}]", "no key `soak`"),
        (KERNELS + "rings: [a, {name: a}]", "a is there twice"),
        (KERNELS + "ship: {}\nship: {}", "line 3 gives `ship` a second time"),
        (KERNELS + "every_minutes: nan", "`every_minutes` is `nan`"),
        (KERNELS + "records: nowhere", "not a folder"),
        (KERNELS + "take: &a {}\nship: *a", "alias"),
        ("[" * 5000, "nested too deeply"),
        ("- 6.1", "lines of `key: value`"),
        (KERNELS + "take:\n\tseverity: low", "line 3"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, text, said):
    with pytest.raises(InputError, match=re.escape(said)):
        read(tmp_path, text)


WORDS = ["kernels", "take", "rings", "name", "records", "~x", "6.1", "? ", "!!x ", "\0", "---"]


@given(st.lists(st.sampled_from([*WORDS, *"[]{},\n", ": ", "- ", "  "]), max_size=14))
def test_any_text_gives_a_policy_or_a_message(tmp_path_factory, words):
    with contextlib.suppress(InputError):
        assert read(tmp_path_factory.getbasetemp(), KERNELS + "".join(words)).kernels
