"""The replay benchmark on a short made-up history, with real processes and made-up builds."""

import os
from datetime import UTC, date, datetime

import pygit2
import pytest

from livesmith_benchmarks.history import replay
from livesmith_benchmarks.history.days import read_days
from livesmith_benchmarks.history.tally import tally
from tests.support.runs import submitted
from tests.support.toy import TOY
from tests.support.watching import cve, fix, record

pytestmark = pytest.mark.slow
DAYS = [
    record(1) | record(2, 3),
    record(3) | record(4, None),
    record(5) | record(3, title="Other words"),
    record(2, 9) | record(6),
    record(4) | record(7, fixed=["5.10"]),
]


def history(path):
    repository = pygit2.init_repository(path, bare=True)
    index, parents = pygit2.Index(), []
    for day, files in enumerate(DAYS, 1):
        for name, data in files.items():
            mode = pygit2.enums.FileMode.BLOB
            index.add(pygit2.IndexEntry(name, repository.create_blob(data), mode))
        noon = int(datetime(2020, 5, day, 12, tzinfo=UTC).timestamp())
        who, tree = pygit2.Signature("a", "a@example.org", noon, 0), index.write_tree(repository)
        parents = [repository.create_commit("HEAD", who, who, "A day", tree, parents)]
    return repository


async def test_every_cve_gets_one_answer_though_the_watch_is_killed(
    site, nats_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(replay, "_KILL_WITHIN_SECONDS", 0.7)
    for number in range(1, 6):
        site.write(f"fixes/{cve(number)}.patch", fix(number))
    site.write("policy.yaml", f"kernels: {TOY}\nfixes: fixes\nevery_minutes: 0.01".encode())
    source = history(tmp_path / "source")
    days = read_days(source, "HEAD", date(2020, 5, 2), 31)
    environment = {**os.environ, "LIVESMITH_NATS_URL": nats_url}
    trial = replay.Replay(site.bus, environment, tmp_path, tmp_path / "policy.yaml", kill_share=1)
    counted = await trial.run(source, days)
    assert counted.faults == ()
    assert (counted.kills, counted.cases, counted.record_to_release.count) == (5, 6, 5)
    assert counted.answers == {"shipped": 5, "manual_required": 1, "fixed_by_version": 1}

    for _ in range(2):
        await submitted(site.bus, sweep=False)
    faults = (await tally(site.bus, [(day, day.time) for day in days], None, 0)).faults
    assert f"{cve(1)} has two cases of the same files" in faults
