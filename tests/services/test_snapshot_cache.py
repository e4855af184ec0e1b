"""The cache of VM snapshots, and the shell that serves our own VM's steps, without a VM."""

import asyncio
import contextlib
import os
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_verifier import kernel_log, own_guest, snapshots

RAM = b"kernel" + bytes(2**20 - 12) + b"stacks"


@pytest.fixture
def cache(tmp_path):
    boots = []

    @contextlib.asynccontextmanager
    async def take():
        boots.append(1)
        await asyncio.sleep(0)
        (tmp_path / "ram").write_bytes(RAM)
        with (tmp_path / "ram").open("rb") as ram:
            yield snapshots.Snapshot(ram, b"devices", b"console")

    def file(name, target="target"):
        return tmp_path / "snapshots" / target / f"{name}.snapshot"

    async def read(*name):
        async with snapshots.opened(file(*name), take) as snapshot:
            return os.pread(snapshot.ram.fileno(), len(RAM), 0), snapshot.devices, snapshot.console

    return SimpleNamespace(boots=boots, file=file, read=read)


async def test_cases_that_start_together_share_one_boot(cache):
    found = await asyncio.gather(*(cache.read("one") for _ in range(3)))
    assert found == [(RAM, b"devices", b"console")] * 3 and len(cache.boots) == 1
    assert cache.file("one").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("place", [0, 2**19, len(RAM) + 1, len(RAM) + 14, len(RAM) + 69])
@pytest.mark.parametrize("cut", [False, True])
async def test_a_damaged_snapshot_is_made_again(cache, place, cut):
    whole = await cache.read("one")
    data = bytearray(cache.file("one").read_bytes())
    data[place] ^= 1
    cache.file("one").write_bytes(data[:place] if cut else data)
    os.utime(cache.file("one"), (1, 1))  # the clock may not have ticked since it was written
    assert await cache.read("one") == whole and len(cache.boots) == 2


async def test_a_snapshot_under_another_key_is_not_used(cache):
    await cache.read("one")
    cache.file("one").rename(cache.file("two"))
    await cache.read("two")
    assert len(cache.boots) == 2


async def test_the_least_recently_used_go_and_so_do_those_of_a_target_long_unused(cache):
    await cache.read("old", "gone")
    os.utime(cache.file("old", "gone").with_suffix(".used"), (1, 1))
    for age, name in enumerate("abcde"):
        await cache.read(name)
        mark = cache.file(name).with_suffix(".used")
        os.utime(mark, (0, mark.stat().st_mtime - 100 + age))
    assert sorted(file.stem for file in cache.file("a").parents[1].rglob("*.snapshot")) == [*"bcde"]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=60), st.integers(0, 255), st.integers(1, 40))
def test_a_steps_output_is_whole_however_it_is_cut_into_pieces(output, status, size):
    stream, heard = bytearray(), bytearray()

    async def read(_):
        piece, stream[:size] = bytes(stream[:size]), b""
        return piece

    shell = SimpleNamespace(
        stdin=SimpleNamespace(
            write=lambda line: stream.extend(b"%s%s %d\n" % (output, line.split()[0], status))
        ),
        stdout=SimpleNamespace(read=read),
    )
    assert asyncio.run(own_guest._serve(shell, ["health"], heard.extend)) == status
    assert heard == output


def test_the_symbols_that_a_load_lacked_are_named_once():
    log = (
        "[ 9.1] lp: Unknown symbol gone (err -2)\n"
        "[ 9.2] lp: Unknown symbol gone (err -2)\n"
        "[ 9.3] livepatch: symbol 'uts_sem' not found in symbol table\n"
        "[ 9.4] livepatch: symbol position 2 for symbol 'a' in object 'vmlinux' not found\n"
        "[ 9.5] livepatch: 'lp': patching complete\n"
    )
    assert kernel_log.unresolved_symbols(log) == [
        "Unknown symbol gone",
        "symbol 'uts_sem' not found in symbol table",
        "symbol position 2 for symbol 'a' in object 'vmlinux' not found",
    ]
