"""A fix that comes as mail, as a thread, or in whatever form it was saved."""

import contextlib
import gzip
import html
import io
import lzma
import re
import tarfile
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.patch import MAX_PATCH_BYTES, parse, unified_diff
from livesmith_resolver.fixes import UnusableFix, read_fix
from livesmith_resolver.mails import MAX_MAILS
from tests.support.cves import STABLE, format_patch, shared_case

ONE, TWO, OLD, DEBUG = (
    unified_diff(path, "a();\n", f"{line}\n")
    for path, line in [
        ("net/sched/one.c", "if (p->len < 4) a();"),
        ("net/sched/two.c", "b();"),
        ("net/sched/one.c", "if (p->len < 2) a();"),
        ("net/core/dev.c", "dump_stack();"),
    ]
)
SIGNED = "Signed-off-by: Ann <ann@example.org>\n---\n"
SCISSORS = "-- >8 --\n"


def mail(subject, body, number=1, answers=None, sender="ann"):
    return (
        f"From mboxrd@z Thu Jan  1 00:00:00 1970\nFrom: <{sender}@example.org>\n"
        f"Subject: {subject}\nMessage-ID: <{number}@x>\n"
        + (f"In-Reply-To: <{answers}@x>\n" if answers else "")
        + f"\n{body}\n"
    )


def reply(body, subject="Re: [PATCH] sched: check"):
    return mail(subject, body, 9, 1, "bob")


def attached(subject, *files):
    message = EmailMessage()
    message["Subject"] = subject
    message.set_content("See the attachment.")
    for file in files:
        message.add_attachment(file.encode(), "text", "x-patch", filename="fix.patch")
    return message.as_string()


def read(*files):
    data = (file if isinstance(file, bytes) else file.encode() for file in files)
    return read_fix([(f"{number}.patch", file) for number, file in enumerate(data)])


PATCH = mail("[PATCH] sched: check", SIGNED + ONE)
COVER = mail("[PATCH 0/2] sched: fixes", "Two fixes.")
FIRST = mail("[PATCH 1/2] sched: check", SIGNED + ONE, 2, 1)
SECOND = mail("[PATCH 2/2] sched: more", SIGNED + TWO, 3, 1)
QUOTE = "".join(f"> {line}\n" for line in ONE.splitlines())
TAKEN = {
    "a review that quotes the patch": (PATCH + reply(f"{QUOTE}\nAcked-by: Bob"), ONE),
    "a series that arrived out of order": (SECOND + COVER + reply("Thanks.") + FIRST, ONE + TWO),
    "a mail that two lists delivered": (PATCH + PATCH, ONE),
    "a second version": (
        mail("[PATCH v2] sched: check", SIGNED + ONE, 2) + PATCH.replace(ONE, OLD),
        ONE,
    ),
    "a cover letter with an interdiff": (
        COVER + f"Interdiff:\n{OLD}\n" + FIRST + SECOND,
        ONE + TWO,
    ),
    "a reproducer above the scissors": (mail("A crash", DEBUG + SCISSORS + SIGNED + ONE), ONE),
    "a reproducer in the message": (
        mail("[PATCH] sched: check", f"{DEBUG}\n{SIGNED} 1 file changed\n\n{ONE}"),
        ONE,
    ),
    "the patch in answer to a report": (mail("A crash", "Help.") + reply(SIGNED + ONE), ONE),
    "an attachment": (attached("The fix", format_patch(STABLE, ONE)), ONE),
    "two commits": (format_patch(STABLE, ONE) + format_patch("ab" * 20, TWO), ONE + TWO),
}
REFUSED = {
    "a reply's diff": (PATCH + reply(f"Try this.\n\n{DEBUG}"), 'reply "Re: .* from <bob@'),
    "a reply's diff, signed off": (PATCH + reply(SIGNED + DEBUG), "the reply"),
    "a reply with a subject of its own": (PATCH + reply(DEBUG, "[PATCH] debug"), "one thread"),
    "mails joined without separators": (
        re.sub("From mboxrd.*\n", "", PATCH + reply(DEBUG)),
        "the reply",
    ),
    "a reply's attachment": (
        PATCH + "From x Thu Jan  1 00:00:00 1970\n" + attached("Re: sched: check", DEBUG),
        "the reply",
    ),
    "two attachments": (attached("The fix", ONE, DEBUG), "not numbered"),
    "two diffs in a mail": (PATCH + f"To test it, add:\n\n{DEBUG}", "two diffs"),
    "a missing part": (COVER + FIRST, "lacks 2/2"),
    "a stranger's second version": (
        PATCH + reply(SIGNED + OLD, "[PATCH v2] sched: check"),
        "another author",
    ),
    "a second version of one part": (
        FIRST + SECOND + mail("[PATCH v2 2/2] sched: more", SIGNED + DEBUG, 4, 3),
        "lacks 1/2",
    ),
    "too many mails": (PATCH * (MAX_MAILS + 1), f"more than {MAX_MAILS} mails"),
}


@pytest.mark.parametrize("kind", TAKEN)
def test_of_a_thread_only_its_authors_patch_is_taken(kind):
    thread, diff = TAKEN[kind]
    for saved in (thread, thread.replace("\n", "\r\n"), gzip.compress(thread.encode())):
        fix = read(saved)
        assert (parse(fix.text), fix.doubts) == (parse(diff), ())
        assert len(fix.commits) == len(parse(diff))


@pytest.mark.parametrize("kind", REFUSED)
def test_a_thread_whose_patch_is_not_clear_is_refused_with_the_reason(kind):
    thread, reason = REFUSED[kind]
    for saved in (thread, thread.replace("\n", "\r\n")):
        with pytest.raises(UnusableFix, match=reason):
            read(saved)


def test_the_shared_thread_is_refused_by_its_reply():
    thread = shared_case("thread-reply-with-debug-diff.patch").read_bytes()
    with pytest.raises(UnusableFix, match=r'the reply "Re: .* from Reviewer'):
        read(thread)


@pytest.mark.parametrize(
    ("files", "doubt"),
    [
        ([FIRST], "one part of a series"),
        ([FIRST.replace("/2]", "/3]"), SECOND.replace("/2]", "/3]")], "one part of a series"),
        ([PATCH, reply(DEBUG)], "nobody signed off"),
        ([FIRST.replace(SIGNED, f"commit {STABLE} upstream.\n{SIGNED}")], None),
        ([COVER, FIRST, SECOND], None),
    ],
    ids=range(5),
)
def test_mails_that_were_picked_out_of_a_thread_are_taken_with_a_doubt(files, doubt):
    fix = read(*files)
    assert len(fix.commits) == len([file for file in files if file != COVER])
    assert all(doubt in found.summary and found.bars_skip for found in fix.doubts)
    assert bool(fix.doubts) == bool(doubt)


def test_a_numbered_commit_that_the_records_name_leaves_no_doubt():
    files = [("f", format_patch(STABLE).replace("[PATCH]", "[PATCH 7/30]").encode())]
    assert read_fix(files).doubts and not read_fix(files, [STABLE]).doubts


@given(st.permutations([COVER, FIRST, SECOND, reply(QUOTE), FIRST]))
def test_the_order_in_a_mailbox_does_not_matter(mails):
    assert parse(read("".join(mails)).text) == parse(ONE + TWO)


@given(st.lists(st.sampled_from([PATCH, COVER, FIRST, SECOND]), min_size=1), st.data())
def test_a_replys_diff_is_never_built_in(mails, data):
    mails.insert(data.draw(st.integers(0, len(mails))), reply(DEBUG))
    with pytest.raises(UnusableFix):
        read("".join(mails))


@given(st.sampled_from([thread for thread, _ in TAKEN.values()]), st.data())
def test_a_damaged_mailbox_is_read_or_refused(thread, data):
    start = data.draw(st.integers(0, len(thread)))
    rest = thread[start + data.draw(st.integers(0, 40)) :].encode()
    with contextlib.suppress(UnusableFix):
        assert parse(read(thread[:start].encode() + data.draw(st.binary(max_size=3)) + rest).text)


def test_colour_codes_are_taken_out_of_a_coloured_diff_only():
    coloured = "".join(f"\x1b[1;32m{line}\x1b[m\n" for line in ONE.splitlines())
    assert read(coloured).text == read(coloured.replace("\n", "\r\n")).text == ONE
    prints_in_red = ONE.replace("p->len", '"\x1b[31m"')
    assert read(prints_in_red).text == prints_in_red


def nested(levels):
    head = 'Content-Type: multipart/mixed; boundary="b{0}"\n\n--b{0}\n'
    return "Subject: fix\n" + "".join(map(head.format, range(levels))) + f"\n{ONE}"


def tarred():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("fix.patch"))
    return data.getvalue()


PAGE = f"<html><body><pre>\n{html.escape(ONE)}</pre></body></html>"
NOT_A_PATCH = {
    "a web page": PAGE,
    "a web page ": f"<!DOCTYPE html>\n{PAGE}".encode("utf-16"),
    "an HTML mail": f"Subject: fix\nContent-Type: text/html\n\n{PAGE}",
    "nested MIME parts": nested(5000),
    "compressed with xz": lzma.compress(ONE.encode()),
    "a tar archive": tarred(),
    "cut short": gzip.compress(ONE.encode())[:-12],
    "the limit of 8 MiB": gzip.compress(ONE.encode() + b"\n" * MAX_PATCH_BYTES),
    "no unified diff": "",
}


@pytest.mark.parametrize("cause", NOT_A_PATCH)
def test_a_file_that_cannot_be_read_as_a_patch_is_refused_by_its_cause(cause):
    with pytest.raises(UnusableFix, match=f"^1.patch cannot be used: .*{cause}"):
        read(TWO, NOT_A_PATCH[cause])


def test_mime_parts_may_nest_as_deep_as_mail_programs_nest_them():
    assert parse(read(nested(5)).text) == parse(ONE)
