"""The account of changed statements, on small programs compiled for this machine."""

from dataclasses import replace

import pytest

from livesmith_builder.audit.statements import calls
from livesmith_builder.audit.statements.account import Account
from tests.support.toy_audit import marked_subject, sides
from tests.support.toy_fixes import FIXES, HARMLESS, HEAD

MIXED = """
int set(struct item *i, int n) {
+	if (n > 64)
+		return -EINVAL;
+	printk("%d", n);
-	i->length = n;
+	i->length = n + 1;
	return 0;
}
"""
BY_A_MACRO = "\n-#define N 1\n+#define N 2\nvoid set(struct item *i) { i->length = N; }\n"


def account_of(folder, fix):
    return Account(marked_subject(folder, HEAD + fix))


@pytest.mark.parametrize("name", FIXES)
def test_what_old_code_disagrees_with_is_unaccounted(tmp_path, name):
    account = account_of(tmp_path, FIXES[name][0])
    assert {finding.code for finding in account.findings()} == {"live_state_change"}
    assert "unaccounted" in {line.verdict for line in account.statements}


@pytest.mark.parametrize("name", FIXES)
def test_its_look_alike_is_accounted_for(tmp_path, name):
    account = account_of(tmp_path, FIXES[name][1])
    assert not list(account.findings())
    assert account.statements and all(s.verdict != "unaccounted" for s in account.statements)


def test_each_changed_line_has_its_own_verdict(tmp_path):
    lines = sides(HEAD + MIXED)[1].splitlines()
    verdicts = {
        lines[line.line - 1].strip(): line.verdict
        for line in account_of(tmp_path, MIXED).statements
        if line.side == "after"
    }
    assert verdicts == {
        "if (n > 64)": "rejects",
        "return -EINVAL;": "rejects",
        'printk("%d", n);': "local",
        "i->length = n + 1;": "agrees",
    }


@pytest.mark.parametrize("fix", [MIXED, BY_A_MACRO])
def test_what_cannot_be_followed_is_unaccounted(tmp_path, monkeypatch, fix):
    monkeypatch.setattr(calls, "MAX_CALLS", 0)
    [finding] = account_of(tmp_path, fix).findings()
    assert "could not follow the calls of set" in finding.summary


@pytest.mark.parametrize(("fixes", "held"), [([{"start", "stop"}], 1), ([{"start"}, {"stop"}], 0)])
def test_each_fix_of_a_bundle_is_judged_by_itself(tmp_path, fixes, held):
    subject = marked_subject(tmp_path, HEAD + FIXES["a state gets another number"][0])
    assert len(list(Account(replace(subject, fixes=fixes)).findings())) == held


@pytest.mark.parametrize("name", HARMLESS)
def test_what_only_looks_like_two_sides_is_accounted_for(tmp_path, name):
    assert not list(account_of(tmp_path, HARMLESS[name]).findings())


THROUGH_AN_OUTER_STRUCT = """
struct base { int a, b, c, d; struct item *owner, *spare; int is_listed; };
struct middle { long x; struct base base[2]; };
struct outer { long y; struct { struct middle middle; } in; };
void make(WRITER *p) {
	WRITES a = 0; WRITES b = 1; WRITES c = 2; WRITES d = 3; WRITES is_listed = 0;
+	WRITES MEMBER = 0;
}
void drop(READER *p) {
-	if (READS is_listed)
+	if (READS owner)
		READS owner->length = 0;
}
"""
WAYS = {"base": "p->", "middle": "p->base[1].", "outer": "p->in.middle.base[1]."}


@pytest.mark.parametrize("member", ["owner", "spare"])
@pytest.mark.parametrize(
    ("writer", "reader"), [("base", "middle"), ("base", "outer"), ("outer", "middle")]
)
def test_a_member_is_the_same_through_a_struct_that_embeds_it(tmp_path, writer, reader, member):
    fix = THROUGH_AN_OUTER_STRUCT.replace("MEMBER", member)
    fix = fix.replace("WRITER", f"struct {writer}").replace("WRITES ", WAYS[writer])
    fix = fix.replace("READER", f"struct {reader}").replace("READS ", WAYS[reader])
    found = [finding.code for finding in account_of(tmp_path, fix).findings()]
    assert found == ["live_state_change"] * (member == "owner")
