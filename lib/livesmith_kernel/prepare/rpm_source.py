"""Gets from a source RPM the tree that its kernel was built from, without running its spec."""

import re
import shutil
from pathlib import Path

from livesmith_kernel.prepare import archives, vendor_source
from livesmith_kernel.prepare.rpms import Rpm
from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

_OTHERWISE = "Compile its tree instead: livesmith target prepare --source DIR --config FILE"
_EXTRAVERSION = re.compile(rb"^EXTRAVERSION\b.*$", re.MULTILINE)


async def unpack(rpm: Rpm, parts: Path, tree: Path) -> None:
    for folder in (parts, tree):
        await process.in_thread(shutil.rmtree, folder, ignore_errors=True)
    await rpm.unpack(parts)
    tarballs = [
        file for file in parts.glob("linux-*.tar*") if file.suffix in archives.DECOMPRESSORS
    ]
    if len(tarballs) != 1:
        raise InputError(f"{rpm.title} does not hold one linux-*.tar archive.", hint=_OTHERWISE)
    decoder = archives.DECOMPRESSORS[tarballs[0].suffix]
    title = f"The source in {rpm.title}"
    await archives.extract(decoder, tarballs[0], tree, title=title, is_tree=True)
    if not (tree / "Makefile").is_file():
        raise InputError(f"{title} is not a kernel tree.", hint=_OTHERWISE)
    for patch in _patches(rpm, parts):
        command = ["patch", "-p1", "-F1", "--force", "--no-backup-if-mismatch", "-i", str(patch)]
        if (done := await process.run(command, cwd=tree, timeout=600, check=False)).return_code:
            raise InputError(
                f"{one_line(patch.name)} of {rpm.title} does not apply: {one_line(done.text)}",
                hint=_OTHERWISE,
            )


def _patches(rpm: Rpm, parts: Path) -> list[Path]:
    """In the spec's order. One that is left out would make a target of other code in silence."""
    shipped = {file.name: file for file in parts.iterdir() if file.is_file()}
    spec = shipped["kernel.spec"].read_text(errors="replace") if "kernel.spec" in shipped else ""
    wanted = {name for name in rpm.patches if name not in shipped or shipped[name].stat().st_size}
    applied, depth = [], 0
    for line in spec.splitlines():
        depth += line.lstrip().startswith("%if") - line.lstrip().startswith("%endif")
        found = re.fullmatch(r"Apply(?:Optional)?Patch (\S+)\s*", line)
        if found and depth == 0 and found[1] in wanted and found[1] in shipped:
            applied.append(found[1])
    if unclear := sorted(wanted - set(applied)):
        raise InputError(
            f"It is unclear whether and how {rpm.title} applies {one_line(', '.join(unclear))}.",
            hint=_OTHERWISE,
        )
    return [shipped[name] for name in applied]


def match_with(devel: Path, tree: Path) -> None:
    """kernel-devel has the headers as they were compiled, and the release in its Makefile."""
    if path := vendor_source.differing_header(devel, tree):
        raise InputError(
            f"The source RPM is not what the kernel was built from: {path} differs from the one "
            "in kernel-devel.",
            hint="Give the source RPM of this very build.",
        )
    if line := _EXTRAVERSION.search((devel / "Makefile").read_bytes()):
        makefile = tree / "Makefile"
        makefile.write_bytes(_EXTRAVERSION.sub(lambda _: line[0], makefile.read_bytes(), count=1))
