"""The modules that a package loads before its livepatch."""

import subprocess

from livesmith_builder import rpm
from livesmith_contracts.inputs import Bundle, BundledFix
from tests.support.facts import BLOB, REF


async def test_a_package_loads_the_dependencies_first_and_at_each_boot(toy, settings, real_cache):
    fixes = (BundledFix(cve_id=REF.name, run_id=REF.run_id, patch=BLOB),)
    bundle = Bundle(line="main", number=1, fixes=fixes, patch=BLOB, resolution=BLOB)
    name, data = await rpm.pack(bundle, "livepatch_test", b"module", toy, settings, ("a", "b_c"))
    (package := settings.cache / name).write_bytes(data)

    def output(*command, stdin=None):
        return subprocess.run(command, input=stdin, check=True, capture_output=True).stdout

    payload = output("rpm2cpio", package)
    assert output("cpio", "-i", "--to-stdout", "*/modules-load.d/*", stdin=payload) == b"a\nb_c\n"
    stand_ins = "".join(f'{tool}() {{ echo {tool} "$1"; }}\n' for tool in ("modprobe", "kpatch"))
    stand_ins += f"systemctl() {{ :; }}\nuname() {{ echo {toy.release}; }}\n"
    script = stand_ins.encode() + output("rpm", "-qp", "--queryformat", "%{POSTIN}", package)
    assert output("sh", stdin=script) == b"modprobe a\nmodprobe b_c\nkpatch load\n"
