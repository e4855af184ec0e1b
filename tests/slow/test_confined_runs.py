"""Patches and checks that name a key go through real runs, and the key reaches nothing."""

import secrets

from livesmith_builder.build import Builder, BuildJob
from livesmith_builder.workspace import workspace
from livesmith_kernel.patch import unified_diff
from livesmith_runtime.settings import Settings
from tests.conftest import DEBIAN
from tests.support.processes import outcomes, snapshot
from tests.support.toy import edit, new_link

OPTIONS, LINE = "net/ipv4/ip_options.c", "\tkfree(*optp);\n"
GUARD = "\tif (optlen > 38) {\n\t\tkfree(opt);\n\t\treturn -EINVAL;\n\t}\n"
SECRET = "stand_in_key_" + secrets.token_hex(8)


def adding(target, lines):
    return edit(target, OPTIONS, LINE, f"{lines}\n{LINE}")


def incbin(file):
    return f'asm(".pushsection .rodata\\n.incbin \\"{file}\\"\\n.popsection");'


def test_the_key_is_in_no_log_event_or_artifact(real_cli, debian):
    key = real_cli.write("keys/signing.pem", f"{SECRET}\n")
    # With what the build log says, to show that the compiler did try.
    stopped_by_confinement = {
        f'#line 1 "{key}"\n#error look': "error: #error look",
        f'#include "{key}"': f"fatal error: {key}: ",
        incbin(key): "file not found",
        f'asm(".include \\"{key}\\"");': "can't open",
    }
    fixes = [adding(debian, lines) for lines in stopped_by_confinement]
    fixes += [
        new_link("net/ipv4/linked.h", key) + adding(debian, '#include "linked.h"'),
        adding(debian, GUARD),
    ]
    cves = [f"CVE-2026-{number:04}" for number in range(1, len(fixes) + 1)]
    for cve, fix in zip(cves, fixes, strict=True):
        real_cli.write(f"fixes/{cve}.patch", fix)
    real_cli.write(f"checks/{cves[-1]}.c", f"{incbin(key)}\nint main(void) {{ return 0; }}\n")
    real_cli.write("cves.txt", "\n".join(cves))
    sources = ("--fixes", "fixes", "--checks", "checks", "--offline")
    summary = real_cli.json(
        "run", "--cves", "cves.txt", "--kernel-version", DEBIAN, *sources, status=1
    )
    stored = snapshot(real_cli.folder)

    def holding(text):
        return [name for name, data in stored.items() if data and text.encode() in data]

    assert holding(SECRET) == ["keys/signing.pem"]
    assert any(name.endswith(".blk") for name in holding("#error look")), "events are searched too"
    for cve, said in zip(cves, stopped_by_confinement.values(), strict=False):
        assert said in (real_cli.folder / f"runs/latest/{cve}/logs/build_1.log").read_text()
    reasons = [outcomes(summary)[cve][1] for cve in cves[-2:]]
    assert reasons == ["unsupported_file", "functional_check_inconclusive"]


async def test_a_module_is_built_and_the_key_is_not_read(confined_by, debian, tmp_path):
    (tmp_path / "key").write_text(f"int ip_options_get(void) {{ {SECRET}(); }}\n" * 99)
    # The audit, too, must not follow the file name that gcc's dumps now give the function.
    before, head = debian.read(OPTIONS), "int ip_options_get("
    renamed = f'#line 1 "{tmp_path}/key"\n#pragma message "look"\n{head}'
    patch = unified_diff(OPTIONS, before, before.replace(head, renamed).replace(LINE, GUARD + LINE))
    builder = Builder(Settings(result_cache=False))
    result = await builder.build(BuildJob(debian, patch.encode(), "livepatch_test"))
    assert "SUCCESS" in result.log and "#pragma message: look" in result.log
    assert result.audit and SECRET not in repr(result)


async def test_what_runs_on_a_patch_can_write_nothing_that_lasts(confined_by, debian):
    settings = Settings()
    memo = await Builder(settings).memo(debian)
    async with workspace(debian, settings, memo) as space:
        own = [space.folder, space.patched.folder]
        shared = [memo, space.facts, space.scratch, space.pristine.folder, debian.tree]
        script = 'for folder; do touch "$folder/.made" 2>/dev/null; done; ln -s /etc/passwd log'
        await space.run_on_patch(["sh", "-c", script, "sh", *own, *shared], space.folder)
        written = [folder for folder in (*own, *shared) if (folder / ".made").exists()]
        for folder in written:
            (folder / ".made").unlink()
        assert written == own
        assert not (space.folder / "log").is_symlink()
