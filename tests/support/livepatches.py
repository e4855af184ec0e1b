"""Small livepatches for the verifier's tests. One build serves many, as a build takes a while."""

from datetime import UTC, datetime
from unittest import mock

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa

from livesmith_builder.audit.reach import sleepers
from livesmith_builder.build import Builder, BuildJob
from livesmith_contracts.base import Blob
from livesmith_contracts.evidence import Module
from livesmith_kernel.binary import elf, kpatch_tables
from livesmith_kernel.module_signature import Signer
from livesmith_runtime.settings import Settings
from livesmith_verifier.verify import VerifyJob
from tests.support.hazards import patch_of
from tests.support.recorded_builds import recorded_builds

_LENGTH_TEST = "\tif (len < 0 || len > __NEW_UTS_LEN)\n"
_REFUSE = "\tif (len == 7)\n\t\treturn -EPERM;\n"
# What sethostname does with a name of each length.
_MISCHIEF = """\
	if (len == 8)
		WARN_ON(1);
	if (len == 9)
		panic("test");
	if (len == 10)
		add_taint(TAINT_USER, LOCKDEP_STILL_OK);
	if (len == 11) {
		console_loglevel = 0;
		smp_send_stop();
		local_irq_disable();
		while (READ_ONCE(jiffies))
			cpu_relax();
	}
"""
FIXED = "! hostname 1234567"
WARNS, PANICS, TAINTS, HANGS = (f"hostname {'x' * length}" for length in (8, 9, 10, 11))

HOSTNAMES = [("kernel/sys.c", _LENGTH_TEST, _REFUSE + _MISCHIEF + _LENGTH_TEST)]
# The same fix, and functions that are awkward to name or to replace.
WIDE = [
    ("kernel/sys.c", _LENGTH_TEST, _REFUSE + _LENGTH_TEST),
    # One address with three names.
    ("kernel/sys.c", "(getppid)\n{\n\tint pid;\n", "(getppid)\n{\n\tint pid;\n\tcond_resched();\n"),
    # do_sysinfo.isra.0
    ("kernel/sys.c", "info->procs = nr_threads;", "info->procs = nr_threads + 1;"),
    # Two of the three functions that are called s_show.
    ("mm/vmalloc.c", '" vmalloc");', '" vmalloc-new");'),
    ("kernel/kallsyms.c", '"%px %c %s\\n"', '"%px %c %s \\n"'),
    # Tasks sleep in it all the time, and wake again.
    (
        "kernel/time/hrtimer.c",
        "\tret = do_nanosleep(&t, mode);\n",
        "\tret = do_nanosleep(&t, mode);\n\tcond_resched();\n",
    ),
    # In a module that is not loaded at boot.
    ("drivers/net/dummy.c", "netif_carrier_off(dev);\n\treturn 0;", "return -EPERM;\n\treturn 0;"),
]
# kthreadd never leaves this function.
SLEEPER = [("kernel/kthread.c", 'set_task_comm(tsk, "kthreadd");', 'set_task_comm(tsk, "other");')]


def described(binary):
    modinfo = elf.modinfo(binary)
    functions = kpatch_tables.replaced_functions(binary)
    return Module(
        name=modinfo["name"],
        blob=Blob.of(binary),
        modinfo=modinfo,
        functions=functions,
        with_callbacks=kpatch_tables.callback_objects(binary),
    )


async def build(target, name, edits, **settings):
    job = BuildJob(target, patch_of(target, edits).encode(), name)
    built = await Builder(Settings(**settings)).build(job)
    assert built.module, built.log
    return built.module


async def unaudited_job(target, name, patch):
    """With the builder's account of the changed lines, and whatever the audit would have said."""
    builder = Builder(Settings(result_cache=False))
    with mock.patch("livesmith_builder.build._judge", return_value=(None, None)), recorded_builds():
        built = await builder.build(BuildJob(target, patch.encode(), name))
    assert built.module, built.log
    return job_of(target, built.module, changed=built.changed_code)


async def sleeper(target):
    """A module that stalls. The audit would hold it, so that check is off."""
    with mock.patch.object(sleepers, "check", return_value=()), recorded_builds():
        return await build(target, "lp_sleeper", SLEEPER, result_cache=False)


def script(text):
    return "sh", text.encode()


def job_of(target, binary, check=None, **more):
    return VerifyJob(target, described(binary), binary, check=check and script(check), **more)


def signed_by_a_stranger(target, binary):
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=stranger")
    forever = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1)
        .not_valid_before(forever[0])
        .not_valid_after(forever[1])
        .sign(key, hashes.SHA256())
    )
    return Signer(certificate, key).sign(binary, target)
