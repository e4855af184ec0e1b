import contextlib
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from livesmith_advisor.model.replies import read_plan

from livesmith_advisor.model.boundary import why_no_plan
from livesmith_advisor.model.grounding import Rejected
from livesmith_advisor.model.prompts import MAX_PROMPT_CHARACTERS
from livesmith_contracts.advice import Excerpt, Replacement
from livesmith_contracts.analysis import HunkMatch
from livesmith_kernel.patch import parse, unified_diff
from tests.support.model import VALIDATION, dossier, plan_reply
from tests.support.toy import CORE

EDIT = ("\tcopy(", "\tif (len > MAX_LEN)\n\t\treturn -EINVAL;\n\tcopy(")
CASE = dossier()
UNIT = CASE.briefing.units[0]
GOOD = plan_reply(CASE.to_plan(UNIT).document, EDIT)


def planned(case=CASE, **changes):
    unit = case.briefing.units[0]
    return read_plan(json.dumps(GOOD | changes), case.to_plan(unit), case, unit)


def writing(new):
    return {"replacements": [{"old": "\tcopy(", "new": f"{new}\n\tcopy("}]}


def test_a_reply_becomes_a_plan_for_the_guard():
    plan = planned(substitutions=[{"kind": "variable", "upstream": "size", "target": "len"}])
    assert (plan.source, plan.strategy, plan.decision) == ("llm", "model_edit", "rewrite")
    assert (plan.attempt_index, plan.target_change_id) == (2, "CU-001")
    assert plan.replacements == (Replacement(file="net/core.c", old=EDIT[0], new=EDIT[1]),)
    assert [s.basis for s in plan.substitutions] == ["guess"]
    assert list(plan.validation_required) == VALIDATION


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"decision": "success"}, "decision does not fit"),
        ({"build_result": "ok"}, "key that the schema lacks"),
        ({"reason": "The patch now builds successfully."}, "claims a result"),
        ({"semantic_must_keep": []}, "semantic_must_keep does not fit"),
        ({"semantic_must_keep": [" "]}, "semantic_must_keep.0 does not fit"),
        ({"validation_plan": VALIDATION[1:]}, "lacks git apply --check"),
        ({"validation_plan": VALIDATION[::2]}, "lacks kpatch-build"),
        ({"rewrite_scope": GOOD["rewrite_scope"] | {"file": "../x.c"}}, "scope is not CU-001"),
        ({"proposed_steps": [{"operation": "run", "description": "x"}]}, "operation does not"),
        ({"replacements": []}, "without replacements"),
        ({"replacements": [{"old": "len", "new": "0"}]}, "stands 2 times"),
        ({"replacements": [{"old": "finish(g);", "new": ""}]}, "stands 0 times"),
        (writing("bound (g);"), "lacks: bound"),
        (writing("len = g->room + SLACK;"), "lacks: room, SLACK"),
        (writing("/* \u202e */"), "new does not fit"),
        (writing("x" * 40_000), "longer than"),
        ({"substitutions": [{"kind": "helper", "upstream": "copy", "target": "dup($1)"}]}, "dup"),
    ],
)
def test_a_plan_is_held_to_its_input(change, reason):
    with pytest.raises(Rejected, match=reason):
        planned(**change)


def test_a_name_does_not_become_real_by_being_refused():
    with pytest.raises(Rejected, match="lacks: bound_len"):
        planned(replace(CASE, refusals=["The target lacks bound_len."]), **writing("bound_len(g);"))


@pytest.mark.parametrize(
    "case",
    [
        dossier(semantic_role="struct_abi_change"),
        dossier(risk_tags=["global_data"]),
        dossier(risk_tags=["static_data"]),
        dossier(risk_tags=["init_function"]),
        dossier(target_context={"status": "missing_context", "target_function_exists": False}),
        dossier({"stage": "verify", "category": "verify"}),
        dossier({"category": "kpatch_limit"}),
        dossier({"category": "env_missing"}),
        dossier({"category": "unknown"}),
    ],
)
def test_beyond_the_boundary_the_only_plan_is_to_call_a_person(case):
    with pytest.raises(Rejected, match=why_no_plan(case, case.briefing.units[0])):
        planned(case)
    plan = planned(case, decision="manual_required")
    assert (plan.decision, plan.strategy, plan.replacements) == ("manual_required", None, ())


def test_the_prompt_has_the_units_own_hunks_and_sheds_other_source_to_fit():
    fixed = CORE.replace("\tprepare(g);", "\tmine();", 1).replace("reset(id)", "theirs()")
    matches = [
        HunkMatch(file="net/core.c", hunk=n, state="applies", stated_line=1, touches=[name])
        for n, name in enumerate(["function gadget_read", "function gadget_reset"], 1)
    ]
    huge = Excerpt(file="net/core.c", name="huge", first_line=1, text="x" * MAX_PROMPT_CHARACTERS)
    briefing = CASE.briefing.model_copy(update={"excerpts": (*CASE.briefing.excerpts, huge)})
    patches = parse(unified_diff("net/core.c", CORE, fixed))
    prompt = replace(CASE, patches=patches, matches=matches, briefing=briefing).to_plan(UNIT)
    assert "mine()" in prompt.text and "theirs()" not in prompt.text
    assert prompt.document["unit_source"] and not prompt.document["other_source"]


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("old"), inner),
    max_leaves=3,
)


@given(st.sampled_from(sorted(GOOD)), JSON)
def test_any_value_in_any_place_is_rejected_or_leaves_the_scope_alone(key, value):
    with contextlib.suppress(Rejected):
        plan = planned(**{key: value})
        assert plan.target_change_id == "CU-001" and plan.reason.isprintable()
        assert [edit.new for edit in plan.replacements] == [EDIT[1]]
