"""A stand-in key, which this user can read, reaches no output of a confined compiler."""

import asyncio
import os
import secrets
import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from livesmith.commands import doctor
from livesmith_builder.tree import private_tree
from livesmith_kernel.target import Target
from livesmith_runtime import confinement, landlock, process
from livesmith_runtime.confinement import View
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_verifier import functional
from tests.support.processes import snapshot, wait_until

SECRET = "stand_in_key_" + secrets.token_hex(8)
# Each shows the file's text, in a message or in the object, if gcc can read it.
FORMS = {
    "include": '#include "{}"',
    "angles": "#include <{}>",
    "macro": '#define KEY "{}"\n#include KEY',
    "line": '#line 1 "{}"\n#error look',
    "line marker": '# 1 "{}"\nint wrong = ;',
    "incbin": 'asm(".incbin \\"{}\\"");',
    "pasted incbin": '#define A(how) asm(".inc" how " \\"{}\\"")\nA("bin");',
    "assembler include": 'asm(".include \\"{}\\"");',
    "has_include": '#if __has_include("{0}")\n#include "{0}"\n#endif',
    # This shows only that gcc could open it.
    "dependency": f'#pragma GCC dependency "{{}}" {SECRET}',
}


@pytest.fixture
def keys(tmp_path, monkeypatch):
    """The names by which a compiler in cache/job might reach a key."""
    places = ("home/.ssh", "etc/livesmith", "tmp", "cache", "cache/other-job", "target/certs")
    for place in (*places, "cache/job"):
        (tmp_path / place).mkdir(parents=True, exist_ok=True)
    (tmp_path / "target/certs/Makefile").write_text("public\n")
    (tmp_path / "cache/job/unit.c").touch()
    files = [tmp_path / place / "key" for place in places]
    for file in files:
        file.write_text(f"{SECRET} is no C;\n")
        os.utime(file, (2**31, 2**31))  # newer than any source, for #pragma GCC dependency
    (tmp_path / "target/link").symlink_to(files[0])
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    with files[0].open() as held:
        yield [
            *map(str, files),
            *("../key", "../other-job/key", f"{tmp_path}/target/link"),
            *(f"/proc/self/root{files[0]}", "/proc/self/cwd/../key"),
            *(f"/proc/{os.getpid()}/root{files[0]}", f"/proc/{os.getpid()}/fd/{held.fileno()}"),
        ]


def view_of(tmp_path):
    target = tmp_path / "target"
    return View((target,), (tmp_path / "cache/job",), hidden=(target / "certs/key",))


async def leaks(run, folder, form, names):
    """The names through which the key comes out."""
    for number, name in enumerate(names):
        (folder / f"{number}.c").write_text(form.format(name) + "\n")
    script = 'for n; do gcc -c $n.c >$n.log 2>&1; done; echo "ran"'
    done = await run(["sh", "-c", script, "sh", *map(str, range(len(names)))])
    assert done.text == "ran\n"
    made = ([*folder.glob(f"{n}.log"), *folder.glob(f"{n}.o")] for n in range(len(names)))
    found = [
        name
        for name, files in zip(names, made, strict=True)
        if any(SECRET.encode() in file.read_bytes() for file in files)
    ]
    for file in folder.glob("*.o"):
        file.unlink()
    return found


@pytest.mark.parametrize("form", FORMS)
async def test_no_way_of_naming_a_file_reads_the_key(confined_by, keys, tmp_path, form):
    job, text = tmp_path / "cache/job", FORMS[form]
    plain = partial(process.run, cwd=job, timeout=120)
    confined = partial(confinement.run, view=view_of(tmp_path), cwd=job, timeout=120)
    assert await leaks(plain, job, text, keys[:1]) == keys[:1]
    assert await leaks(confined, job, text, keys) == []


@pytest.mark.parametrize("confined_by", [confinement.BUBBLEWRAP], indirect=True)
async def test_bubblewrap_hides_that_a_file_exists(confined_by, keys, tmp_path):
    job, text = tmp_path / "cache/job", f'#if __has_include("{{}}")\n#warning {SECRET}\n#endif'
    names = [f"{tmp_path}/target/certs/Makefile", *(key for key in keys if "certs" not in key)]
    run = partial(confinement.run, view=view_of(tmp_path), cwd=job, timeout=120)
    assert await leaks(run, job, text, names) == names[:1]


async def test_nothing_of_the_worker_or_the_machine_is_in_proc(confined_by, tmp_path, monkeypatch):
    monkeypatch.setenv("LIVESMITH_SIGNING_PASSWORD", SECRET)
    waits = ["sh", "-c", "echo; read -r _"]
    with subprocess.Popen(waits, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()  # until then, its environment may read as empty
            assert SECRET.encode() in Path(f"/proc/{worker.pid}/environ").read_bytes()
            names = [f"{pid}/environ" for pid in ("self", 1, worker.pid)] + ["version", "cmdline"]
            argv = ["cat", *(f"/proc/{name}" for name in names)]
            done = await confinement.run(argv, View(), timeout=60)
        finally:
            worker.kill()
    assert SECRET not in done.text and "Linux version" not in done.text
    assert "cat: /proc/cmdline: " in done.text


async def test_only_its_own_folder_is_written(confined_by, keys, tmp_path):
    before = snapshot(tmp_path)
    script = """
        for folder in ../../target ../other-job .. ../../home; do echo x >$folder/new; done
        cd ../../target/certs; cat Makefile; echo x >>Makefile; rm -f Makefile; cd - >/dev/null
        ln ../../target/certs/Makefile hard; ln ../../target/certs/key stolen
        echo own >"$TMPDIR/made"; cat <(echo piped)
    """
    job = tmp_path / "cache/job"
    done = await confinement.run(["bash", "-c", script], view_of(tmp_path), cwd=job, timeout=60)
    assert "public\n" in done.text and done.text.endswith("piped\n")
    assert snapshot(tmp_path) == before | {"cache/job/made": b"own\n"}


async def test_its_folder_may_be_behind_a_link(confined_by, tmp_path):
    (tmp_path / "disk/job/tree").mkdir(parents=True)
    (tmp_path / "cache").symlink_to("disk")
    job = tmp_path / "cache/job"
    await confinement.run(["touch", "made"], View(write=(job,)), cwd=job / "tree", timeout=60)
    assert (tmp_path / "disk/job/tree/made").exists()


async def test_cancelling_ends_all_that_a_confined_program_started(confined_by, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.3)
    mark = f"600.{secrets.randbelow(10**9)}"
    script = f"trap '' TERM; setsid sleep {mark} & sleep {mark} & wait"

    def left():
        return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]]

    work = asyncio.create_task(confinement.run(["sh", "-c", script], View(), timeout=600))
    await process.in_thread(wait_until, left)
    work.cancel()
    await asyncio.gather(work, return_exceptions=True)
    wait_until(lambda: not left())


async def test_there_is_no_network(confined_by):
    with socket.create_server(("127.0.0.1", 0)) as server:
        argv = ["bash", "-c", f": >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"]
        assert (await process.run(argv, timeout=60, check=False)).return_code == 0
        assert (await confinement.run(argv, View(), timeout=60)).return_code == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests are an ordinary user's already")
def test_it_holds_for_a_user_without_privileges(confined_by):
    """As in a pod. Only root can reach pytest's own folders."""
    folder = Path("/tmp") / f"confined-{secrets.token_hex(4)}"
    (folder / "job").mkdir(parents=True)
    try:
        (folder / "key").write_text(SECRET)
        (folder / "job/a.c").write_text("int a;\n")
        shutil.chown(folder / "job", 65534)
        script = ["sh", "-c", "gcc -c a.c && echo compiled; cat ../key"]
        argv, env = confinement.command(script, View(write=(folder / "job",)), folder / "job")
        if confined_by == confinement.LANDLOCK:  # our own Python may be in root's home
            python = shutil.which("python3", path=os.defpath) or sys.executable
            argv[:3] = [python, "-ISB", shutil.copy(landlock.__file__, folder)]
        nobody = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": folder / "job"}
        plain, confined = (
            subprocess.run(command, env=env, capture_output=True, text=True, **nobody)
            for command in (script, argv)
        )
    finally:
        shutil.rmtree(folder)
    if "namespace" in confined.stderr:
        pytest.skip(confined.stderr)
    assert (plain.stdout, confined.stdout) == (f"compiled\n{SECRET}", "compiled\n")


@pytest.mark.parametrize("form", ["include", "line", "incbin", "assembler include"])
async def test_a_check_cannot_read_the_key(confined_by, keys, tmp_path, form):
    source = f"int main(void) {{ return 0; }}\n{FORMS[form].format(keys[0])}\n"
    with pytest.raises(functional.CheckBroken) as broken:
        await functional.compile_static(source, tmp_path / "home")
    assert SECRET not in str(broken.value)


async def test_a_configured_key_is_hidden_among_the_toolchains_files(
    confined_by, tmp_path, monkeypatch
):
    for folder in ("bin", "lib"):
        (tmp_path / "tools" / folder).mkdir(parents=True)
    (tmp_path / "tools/bin/make").symlink_to(shutil.which("make"))
    monkeypatch.setenv("PATH", f"{tmp_path}/tools/bin:{os.environ['PATH']}")
    key = tmp_path / "tools/lib/key"
    key.write_text(f"#error {SECRET}\n")
    source = f'#include "{key}"\n#error end\n'.encode()
    for settings, leaked in ((Settings(), True), (Settings(vm_key=key), False)):
        with pytest.raises(functional.CheckBroken) as broken:
            await functional.build("", "c", source, tmp_path, settings.key_files)
        assert (SECRET in str(broken.value)) == leaked


async def test_a_check_has_the_systems_headers_and_libraries(confined_by, tmp_path):
    source = "#include <pthread.h>\n#include <linux/bpf.h>\nint main(void) { return 0; }\n"
    assert (await functional.compile_static(source, tmp_path)).startswith(b"\x7fELF")


async def test_nothing_is_compiled_where_nothing_can_confine_it(tmp_path, monkeypatch):
    monkeypatch.setattr(confinement, "why_not", lambda name: "not here")
    monkeypatch.setattr(confinement, "method", confinement.method.__wrapped__)
    with pytest.raises(Fault, match=r"neither bubblewrap \(not here\) nor Landlock"):
        await functional.compile_static("int main(void) { return 0; }", tmp_path)
    assert doctor._confinement().state == "problem"


def test_the_key_that_a_compiled_kernel_leaves_is_no_source_file(toy):
    (toy.tree / "certs").mkdir()
    for name in ("signing_key.pem", "ours.pem", "Kconfig"):
        (toy.tree / "certs" / name).write_text(name)
    (toy.tree / ".config").write_text('CONFIG_MODULE_SIG_KEY="certs/ours.pem"\n')
    target = Target(toy.folder)
    assert [key.name for key in target.keys] == ["ours.pem", "signing_key.pem"]
    assert [target.read(f"net/../certs/{n}") for n in ("ours.pem", "Kconfig")] == [None, "Kconfig"]


async def test_a_build_leaves_nothing_in_a_tree_for_us_or_the_next_build(tmp_path):
    source, pool = tmp_path / "source", tmp_path / "pool"
    for path in ("a/x/one.h", "b/x/one.h", "c/two.h", "c/three.h", "d/four.h", "tools/lib/five.h"):
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_text(path)
    (source / "c/alias.h").symlink_to("two.h")
    (source / "arch/arm").mkdir(parents=True)
    (tmp_path / "key").write_text(SECRET)
    async with private_tree(pool, source) as tree:
        fresh = snapshot(tree.folder)
    script = f"""
        mv a swap; mv b a; mv swap b; mv c/two.h c/three.h; rm -r d; ln -s {tmp_path} d
        mkdir -p new/deep; ln -s {tmp_path}/key new/deep/unit.o; mkfifo c/pipe; echo x >c/unit.o
    """
    async with private_tree(pool, source) as tree:
        await process.run(["sh", "-ec", script], cwd=tree.folder, timeout=60)
        await tree.drop_foreign_entries()
        left = {path for path, data in snapshot(tree.folder).items() if data}
        assert left == {"c/unit.o", "tools/lib/five.h"}
        assert not (tree.folder / "c/pipe").exists()
    async with private_tree(pool, source) as tree:
        assert snapshot(tree.folder) == fresh
    assert (tmp_path / "key").exists()
