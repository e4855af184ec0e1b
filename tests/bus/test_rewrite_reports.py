import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from livesmith_contracts.advice import Consultation, ModelCall
from livesmith_contracts.events import RewriteRefused
from livesmith_reporter import markup
from livesmith_reporter.folder import RunFolder
from tests.support.processes import snapshot
from tests.support.stories import CVE, DOUBT, GUESS, Story, candidate, failure, fix, rewrite

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
ODD = "<b>x</b> [a](http://e.example) | `c|` **d** _e_ \x1b[2J\u202e\n```\n# h"


def followed(story, workdir):
    """Writes the folder after every event, as a run does."""
    record, folder = story.record, RunFolder(story.run, story.bus.blobs, workdir / "live")

    async def record_and_write(*facts):
        await record(*facts)
        await folder.write_all()
        return story

    story.record = record_and_write
    return story


async def written(story, workdir):
    live = RunFolder(story.run, story.bus.blobs, workdir / "live")
    again = RunFolder(story.run, story.bus.blobs, workdir / "again")
    await live.write_all()
    await again.write_all()
    assert snapshot(live.path) == snapshot(again.path)
    report = json.loads((live.path / CVE / "report.json").read_bytes())
    assert report["projection_error"] is None
    return live.path / CVE, report


@pytest.mark.slow
async def test_a_success_after_rewrites_shows_each_round(bus, tmp_path):
    story = followed(await Story.begin(bus), tmp_path)
    await story.misfit()
    await story.planned("place_hunks")
    await story.misfit(rewrite(strategy="place_hunks"))
    await story.planned("follow_file")
    await story.record(RewriteRefused(reason="Two files have it."))
    await story.planned("place_hunks")
    await story.prepared(rewrite(strategy="place_hunks"))
    await story.unbuilt(audited=True)
    await story.planned(why=failure(words="The last failure."))
    await story.prepared(rewrite(GUESS.model_copy(update={"basis": "api_history"})))
    await story.verified()
    folder, report = await written(story, tmp_path)

    assert (report["status"], report["reason_code"], report["candidate"]) == ("success", None, None)
    assert report["summary"].startswith("The fix was rewritten for this kernel (place_hunks, ren")
    assert "patches/attempt_4.patch" in report["caveats"][0]
    assert report["advice"]["basis"] == "rules only" and report["advice"]["notes"]
    assert [r["attempt_index"] for r in report["rewrites"]] == [2, 3, 4]
    assert [(a["input_patch"], a["output_patch"]) for a in report["attempts"][1:3]] == [
        ("patches/original.patch", "patches/attempt_2.patch"),
        ("patches/attempt_2.patch", "patches/attempt_3.patch"),
    ]
    cited = set(re.findall(r'"((?:rewrites|patches|audits)/[\w/.]+)"', json.dumps(report)))
    assert len(cited) == 16 and all((folder / path).is_file() for path in cited)
    for name in ("rewrite_plan.json", "rewrite_reason.md", "failure.json"):
        assert (folder / name).read_bytes() == (folder / "rewrites/attempt_4" / name).read_bytes()
    assert "The last failure." in (folder / "failure.json").read_text()
    assert "Two files have it." in (folder / "rewrites/attempt_3/rewrite_reason.md").read_text()
    assert "blocked" in (folder / "audits/attempt_3.json").read_text()
    assert report["audit"]["result"] == "clean"


@pytest.mark.slow
async def test_giving_up_says_why_and_keeps_the_models_words_apart(bus, tmp_path):
    prompt, reply = await bus.blobs.put(b"asked"), await bus.blobs.put(b"told")
    call = ModelCall(job="summarise", model="m", prompt=prompt, reply=reply, outcome="used")
    story = followed(await Story.begin(bus), tmp_path)
    await story.prepared()
    await story.unbuilt(audited=True)
    await story.planned(asked=Consultation(note="The model was away."))
    await story.prepared(rewrite())
    await story.unbuilt()
    await story.given_up(Consultation(calls=(call,), evidence=prompt, summary="All is well."))
    folder, report = await written(story, tmp_path)

    advice = report.pop("advice")
    assert (advice["basis"], advice["model_summary"]) == ("rules and model", "All is well.")
    assert advice["notes"] == ["The model was away."]
    assert report["summary"] == "It still fails." and "All is well" not in json.dumps(report)
    paths = (advice["calls"][0]["prompt"], advice["calls"][0]["reply"], *advice["evidence_packs"])
    assert [(folder / path).read_text() for path in paths] == ["asked", "told", "asked"]
    assert json.loads((folder / "rewrite_plan.json").read_text())["decision"] == "manual_required"
    page = (folder / "rewrite_reason.md").read_text()
    assert page.startswith("# Why there is no attempt 3") and "unchecked: All is well." in page
    assert report["audit"] is None and not (folder / "audit.json").exists()


async def test_a_doubt_about_the_fix_itself_makes_a_candidate_and_is_given_as_the_cause(
    bus, tmp_path
):
    story = await Story.begin(bus, doubts=("The patch is a mail.",))
    folder, report = await written(await (await story.prepared()).verified(), tmp_path)
    assert (report["reason_code"], report["artifact"]) == ("review_required", None)
    page = (folder / "candidate/review.md").read_text()
    assert "may not be the whole fix" in page and "- The patch is a mail." in page


async def test_a_candidate_is_kept_apart_until_it_is_approved(bus, tmp_path):
    story = await candidate(bus)
    folder, report = await written(story, tmp_path)
    assert (report["reason_code"], report["artifact"]) == ("review_required", None)
    assert not (folder / "artifacts").exists()
    module = (folder / report["candidate"]["module"]["path"]).read_bytes()
    assert (folder / report["candidate"]["patch"]).read_bytes() == fix("fits")
    page = (folder / "candidate/review.md").read_text()
    assert re.search(r"^fix .*!fits_new\(len\)\)\nrewrite .*!fits\(len\)\)$", page, re.M)
    assert markup.text(DOUBT) in page and f"--digest {story.case.candidate.blob.sha256}" in page
    assert all((folder / "candidate" / to).is_file() for to in re.findall(r"\]\((\..+?)\)", page))
    summary = (folder.parent / "summary.md").read_text()
    assert "(1 to review)" in summary and f"({CVE}/candidate/review.md)" in summary

    folder, report = await written(await story.reviewed("approved"), tmp_path)
    assert (report["status"], report["review"]["reviewer"]) == ("success", "tester")
    assert "approved by tester" in report["summary"] and DOUBT in report["caveats"][1]
    assert (folder / "artifacts/livepatch.ko").read_bytes() == module
    assert not (folder / "candidate").exists()
    assert (folder / "generations/1/candidate/review.md").read_text() == page


@pytest.mark.slow
async def test_whatever_was_said_stays_text_on_every_page(bus, tmp_path):
    async def shapes(words):
        story = await Story.begin(bus, title=words)
        asked = Consultation(explanation=words, note=words)
        await story.prepared()
        await story.unbuilt()
        await story.planned(why=failure(words=words), words=words)
        await story.record(RewriteRefused(reason=words))
        await story.planned(why=failure(words=words), asked=asked, words=words, source="llm")
        odd = GUESS.model_copy(update={"target": words, "evidence": words})
        await story.prepared(rewrite(odd, review=(words,), words=words), fix(words))
        folder, _ = await written(await story.verified(), tmp_path)
        pages = [path.read_text() for path in sorted(folder.parent.rglob("*.md"))]
        assert len(pages) == 4 and not re.search("[\x1b\u202e]", "".join(pages))
        assert sum("A model wrote this plan." in page for page in pages) == 3
        # A span of code is text too.
        return [re.findall(r"<(?!code)\w+", MARKDOWN.render(page)) for page in pages]

    assert await shapes(ODD) == await shapes("plain")


PIECES = [*"a1.)-+=#>`*_[]<|&~\\: \n", "`a`", "`<b>`", "a_a", "](a)", "&lt;"]


@pytest.mark.parametrize("escaped", [markup.text, markup.prose])
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=9).map("".join).filter(str.strip))
def test_escaped_text_reads_as_itself(escaped, words):
    _, inline, _ = MARKDOWN.parse(escaped(words))
    assert {part.type for part in inline.children} <= {"text", "code_inline"}
    read = (
        part.content if part.type == "text" else f"`{part.content}`" for part in inline.children
    )
    assert "".join(read) == " ".join(words.split())
