import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_kernel.c.conditionals import Options, compiled_text, evaluate

OPTIONS = Options({"CONFIG_Y": "y", "CONFIG_M": "m", "CONFIG_HZ": "250"}, {"CONFIG_OWN"})


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("defined(CONFIG_Y) && !defined CONFIG_N", True),
        ("defined(CONFIG_M)", False),
        ("defined(CONFIG_M_MODULE)", True),
        ("IS_ENABLED(CONFIG_M) && !IS_BUILTIN(CONFIG_M)", True),
        ("IS_ENABLED(CONFIG_N) || IS_MODULE(CONFIG_Y)", False),
        ("IS_REACHABLE(CONFIG_M)", None),
        ("CONFIG_HZ >= 0x100", False),
        ("defined(CONFIG_OWN)", None),
        ("defined(DEBUG) && defined(CONFIG_N)", False),
        ("defined(DEBUG) || defined(CONFIG_N)", None),
        ("CONFIG_N + 1", None),
        ("CONFIG_N && 1 ? 0 : 1", None),
        ("(" * 5000, None),
        ("", None),
    ],
    ids=range(14),
)
def test_a_condition_is_decided_only_where_the_configuration_decides_it(condition, expected):
    assert evaluate(condition, OPTIONS) is expected


ATOMS = ["defined(CONFIG_Y)", "defined CONFIG_N", "(CONFIG_HZ > 100)", "CONFIG_M", "FREE", "0", "1"]
CONDITIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        inner.map("!({})".format)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["&&", "||", "=="]), inner)
    ),
    max_leaves=4,
)
BLOCKS = st.recursive(
    st.just("@\n/*\n#endif\n*/\n"),
    lambda inner: st.builds(
        "#if {}\n{}# elif {} /* x\n*/\n{}#else\n{}#endif\n@\n".format,
        *(CONDITIONS, inner) * 2,
        inner,
    ),
    max_leaves=6,
)


@pytest.mark.skipif(not shutil.which("cpp"), reason="cpp is missing")
@settings(max_examples=25)
@given(BLOCKS, st.integers(0, 1))
def test_the_preprocessor_makes_the_same_of_the_text_without_its_dead_branches(block, free):
    def preprocessed(text):
        macros = ["-DCONFIG_Y", "-DCONFIG_M_MODULE", "-DCONFIG_HZ=250", f"-DFREE={free}"]
        command = ["cpp", "-P", *macros]
        return subprocess.run(command, input=text, text=True, capture_output=True, check=True)

    text = block.replace("@", "__LINE__")
    kept = compiled_text(text, OPTIONS)
    assert preprocessed(kept).stdout.split() == preprocessed(text).stdout.split()
    assert "FREE" in text or "==" in text or "#if" not in kept


def test_unbalanced_directives_leave_the_text_as_it_is():
    for text in ("#if 0\na\n", "a\n#endif\n"):
        assert compiled_text(text, OPTIONS) == text
