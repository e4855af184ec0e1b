"""RPMs as input: small real ones, whole and spoiled, by path and from a mirror's stand-in."""

import asyncio
import contextlib
import gzip
import lzma
import shutil
import tarfile

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from pydantic import SecretStr

from livesmith_kernel.distributions import anolis, compiler_image
from livesmith_kernel.prepare import archives, debug_modules, rpm_kernel, rpm_source
from livesmith_kernel.prepare.progress import Silent
from livesmith_kernel.prepare.rpms import inspector, keys_in
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_runtime.errors import InputError, LivesmithError
from tests.support import rpms
from tests.support.web import Reply, StandIn, serving

pytestmark = pytest.mark.slow

VERSION = DEFAULT_RELEASE.removesuffix(".x86_64")
SOURCE, KERNEL = f"kernel-{VERSION}.src.rpm", f"kernel-{DEFAULT_RELEASE}.rpm"
DEVEL, DEBUG = (f"kernel-{part}-{DEFAULT_RELEASE}.rpm" for part in ("devel", "debuginfo"))
ON_MIRROR = {
    SOURCE: "/os/source/Packages/",
    KERNEL: "/os/x86_64/os/Packages/",
    DEVEL: "/os/x86_64/os/Packages/",
    DEBUG: "/updates/x86_64/debug/Packages/",
}
HEADER, MAKEFILE = "linux/include/a.h", ("linux/Makefile", "EXTRAVERSION =\n")
MODULES, HEADERS = f"lib/modules/{DEFAULT_RELEASE}", f"usr/src/kernels/{DEFAULT_RELEASE}"


def config(gcc=None, more=""):
    gcc = gcc or rpms.run("gcc", "--version").decode().splitlines()[0]
    options = ("X86_64", "LIVEPATCH", "DEBUG_INFO", "MODULE_UNLOAD")
    return f'CONFIG_CC_VERSION_TEXT="{gcc}"\n{more}' + "".join(f"CONFIG_{o}=y\n" for o in options)


def tiny(folder, version=VERSION, text=None, root=(), sources=(), prep=""):
    """All is in order up to its vmlinux, which is no kernel."""
    text = text or config()
    tarball = rpms.tar_of(MAKEFILE, (HEADER, "one\n"), mode="w:xz")
    rpms.write(folder / "sources", {f"linux-{version}.tar.xz": tarball, **dict(sources)})
    files = {f"{MODULES}/vmlinuz": "", f"{MODULES}/config": text, f"{HEADERS}/.config": text}
    files |= {f"{MODULES}/symvers.gz": gzip.compress(b"crc"), f"{HEADERS}/Module.symvers": "crc"}
    files |= {f"{HEADERS}/Makefile": "EXTRAVERSION = -5.2\n", f"{HEADERS}/include/a.h": "one\n"}
    rpms.write(folder / "root", files | {f"usr/lib/debug/{MODULES}/vmlinux": "no", **dict(root)})
    return rpms.pack(folder, version, prep)


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    rpms.install_tools()
    with rpms.vendor(tmp_path_factory.mktemp("vendor") / "gpg") as (sign, key):
        yield sign, keys_in(key.read_bytes())


@pytest.fixture(scope="module")
def signed(vendor, tmp_path_factory):
    folder = tiny(tmp_path_factory.mktemp("signed"))
    vendor[0](*folder.iterdir())
    return folder


@pytest.fixture
def folder(signed, tmp_path):
    return shutil.copytree(signed, tmp_path / "given")


async def refusal(work):
    with pytest.raises(LivesmithError) as refused:
        await work
    assert refused.value.hint
    return str(refused.value)


@pytest.fixture
def by_path(settings):
    async def said(*paths, keys=None, release=None):
        return await refusal(
            rpm_kernel.from_files(paths, keys, release, compiler_image, settings, Silent())
        )

    return said


# What a set that passes every check on its packages ends with.
ACCEPTED = f"The vmlinux in {DEBUG} is not the one"


async def test_signed_packages_pass_whatever_their_files_are_called(by_path, folder, vendor):
    odd = (folder / DEVEL).rename(folder / "-x %{_arch} [1]*.rpm")
    assert ACCEPTED in await by_path(folder, odd, keys=vendor[1])


async def test_a_signature_is_needed_and_must_be_by_a_trusted_key(
    by_path, folder, vendor, tmp_path
):
    with rpms.vendor(tmp_path / "gpg") as (_, other):
        said = await by_path(folder, keys=keys_in(other.read_bytes()))
    assert "is not signed by any of the trusted keys" in said
    assert "cannot use the key" in await by_path(folder, keys=[vendor[1][0][:99]])
    rpms.run("rpmsign", "--delsign", folder / DEBUG)
    assert await by_path(folder, keys=vendor[1]) == f"{DEBUG} is not signed."
    assert ACCEPTED in await by_path(folder)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-200], "truncated or altered"),
        (lambda data: data[:300], "truncated or altered"),
        (lambda data: data.replace(b"CONFIG_LIVEPATCH", b"CONFIG_LIVEPATCX"), "or altered"),
        (lambda data: data.replace(b"Its headers", b"Its footers"), "truncated or altered"),
        (lambda data: b"<html>Not found</html>", "is not an RPM"),
        (lambda data: b"", "is not an RPM"),
    ],
    ids=["payload cut", "header cut", "payload altered", "header altered", "a page", "empty"],
)
async def test_a_damaged_package_is_named(by_path, folder, vendor, spoil, message):
    (folder / DEVEL).write_bytes(spoil((folder / DEVEL).read_bytes()))
    for keys in (vendor[1], None):
        said = await by_path(folder, keys=keys)
        assert said.startswith(DEVEL) and message in said


async def test_the_packages_must_be_one_whole_build(by_path, folder, tmp_path):
    assert "not of 6.6.1-1.an23.x86_64" in await by_path(folder, release="6.6.1-1.an23.x86_64")
    assert "There is no file" in await by_path(folder, tmp_path / "absent.rpm")
    later = tiny(tmp_path / "later", "6.6.102-6.an23") / "kernel-devel-6.6.102-6.an23.x86_64.rpm"
    assert "two builds of one package" in await by_path(folder, later)
    (folder / DEVEL).unlink()
    assert await by_path(folder, later) == f"{later.name} was not built from {SOURCE}."
    (folder / SOURCE).unlink()
    assert await by_path(folder) == "These RPMs are missing: kernel.src, kernel-devel."


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"root": {f"{MODULES}/config": "CONFIG_OTHER=y"}}, "from different builds"),
        ({"root": {f"{HEADERS}/Module.symvers": "other"}}, "from different builds"),
        (
            {"sources": {"linux-2.tar": rpms.tar_of(MAKEFILE)}},
            "does not hold one linux-*.tar archive",
        ),
        ({"sources": {f"linux-{VERSION}.tar.xz": lzma.compress(b"x" * 999)[:40]}}, "be unpacked"),
    ],
)
async def test_what_the_packages_hold_must_agree(by_path, tmp_path, settings, changes, message):
    # A real object for a vmlinux, so that only the change is wrong.
    rpms.write(tmp_path, {"v.c": "", "v.lds": "SECTIONS { .notes : { *(.note.gnu.build-id) } }"})
    link = ("-nostdlib", "-static", "-Wl,--build-id", "-T", tmp_path / "v.lds")
    rpms.run("gcc", *link, "-o", tmp_path / "vmlinux", tmp_path / "v.c")
    root = {f"usr/lib/debug/{MODULES}/vmlinux": tmp_path / "vmlinux", **changes.get("root", {})}
    assert message in await by_path(tiny(tmp_path / "made", **changes | {"root": root}))
    assert not list(settings.cache.glob("targets/*/"))


def change(old, new):
    return f"--- a/include/a.h\n+++ b/include/a.h\n@@ -1 +1 @@\n-{old}\n+{new}\n"


async def unpacked(tmp_path, **changes):
    async with inspector(None, tmp_path / "scratch") as reader:
        rpm = await reader.read(tiny(tmp_path / "made", **changes) / SOURCE)
    await rpm_source.unpack(rpm, tmp_path / "parts", tmp_path / "tree")
    return tmp_path / "tree"


async def test_the_tree_gets_the_specs_patches_in_its_order_and_must_match_devel(tmp_path):
    patches = {"a.patch": change("two", "three"), "b.patch": change("one", "two"), "c.patch": ""}
    tree = await unpacked(tmp_path, sources=patches, prep="ApplyPatch b.patch\nApplyPatch a.patch")
    rpms.write(tmp_path / "devel", {"Makefile": "EXTRAVERSION = -5.2\n", "include/a.h": "three\n"})
    rpm_source.match_with(tmp_path / "devel", tree)
    assert (tree / "Makefile").read_text() == "EXTRAVERSION = -5.2\n"
    rpms.write(tmp_path / "devel", {"include/a.h": "four\n"})
    with pytest.raises(InputError, match=r"include/a\.h differs"):
        rpm_source.match_with(tmp_path / "devel", tree)


@pytest.mark.parametrize(
    ("prep", "message"),
    [
        ("", "unclear whether"),
        ("%ifarch aarch64\nApplyPatch a.patch\n%endif", "unclear whether"),
        ("ApplyPatch a.patch", "does not apply"),
    ],
)
async def test_a_patch_is_never_left_out_in_silence(tmp_path, prep, message):
    patches = {"a.patch": change("zero", "two")}
    assert message in await refusal(unpacked(tmp_path, sources=patches, prep=prep))


async def extracted(folder, entries):
    rpms.write(folder, {"given.tar": rpms.tar_of(*entries)})
    await archives.extract(["cat"], folder / "given.tar", folder / "a/b", title="It", is_tree=True)


@pytest.mark.parametrize(
    "entries",
    [
        [("top/../../out", "x")],
        [("/top/out", "x")],
        [("top/link", tarfile.SYMTYPE, ".."), ("top/link/out", "x")],
        [("top/.config", tarfile.SYMTYPE, "../out")],
        [("top/d/up", tarfile.SYMTYPE, ".."), ("top/out", tarfile.SYMTYPE, "d/up/..")],
        [("top/copy", tarfile.LNKTYPE, "top/../../given.tar")],
        [("top/null", tarfile.CHRTYPE, "")],
    ],
)
async def test_an_unsafe_entry_is_refused(tmp_path, entries):
    assert "is unsafe" in await refusal(extracted(tmp_path, entries))
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["b"]
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))


PATHS = st.lists(st.sampled_from(["x", "x", "y", ".", ".."]), min_size=1, max_size=3).map("/".join)
NAMES = PATHS.map("top/{}".format)
ENTRIES = st.one_of(
    st.tuples(NAMES, st.just("text")),
    st.tuples(NAMES, st.just(tarfile.SYMTYPE), PATHS),
    st.tuples(NAMES, st.just(tarfile.LNKTYPE), NAMES),
)


@hypothesis_settings(max_examples=60)
@given(st.lists(ENTRIES, max_size=4))
async def test_any_archive_stays_in_its_folder_or_is_refused(tmp_path_factory, entries):
    folder = tmp_path_factory.mktemp("archive")
    with contextlib.suppress(InputError):
        await extracted(folder, entries)
    inside = folder / "a/b"
    assert set(folder.rglob("*")) - set(inside.rglob("*")) == {
        *(folder / "given.tar", inside, inside.parent)
    }
    for link in filter(lambda path: path.is_symlink() and path.exists(), inside.rglob("*")):
        assert link.resolve().is_relative_to(inside)


async def test_modules_are_joined_only_with_their_own_debug_information(vendor, tmp_path):
    stripped, debug, joined = (tmp_path / name for name in ("stripped", "debug", "joined"))
    for name in ("one", "two"):
        rpms.write(
            tmp_path, {"m.c": f"int {name}(void) {{ return 1; }}", f"debug/{name}.ko.debug": ""}
        )
        module = tmp_path / f"{name}.ko"
        rpms.run("gcc", "-g", "-r", "-Wl,--build-id", "-o", module, tmp_path / "m.c")
        rpms.run("eu-strip", "-f", debug / f"{name}.ko.debug", module)

    def join(**modules):
        shutil.rmtree(stripped, ignore_errors=True)
        packed = {n: lzma.compress((tmp_path / f"{m}.ko").read_bytes()) for n, m in modules.items()}
        rpms.write(stripped, {f"{name}.ko.xz": data for name, data in packed.items()})
        return debug_modules.join(stripped, debug, joined, 2, lambda done: None)

    assert "two.ko, which no given package holds" in await refusal(join(one="one"))
    assert "nothing for six.ko" in await refusal(join(one="one", two="two", six="one"))
    assert "different builds" in await refusal(join(one="one", two="one"))
    await join(one="one", two="two")
    assert sorted(file.name for file in stripped.iterdir()) == ["one.ko", "two.ko"]
    sections = rpms.run("readelf", "-SW", joined / "two.ko").decode().split()
    assert sections[sections.index(".text") + 1] == "PROGBITS" and ".debug_info" in sections


class Mirror(StandIn):
    def answer(self, request):
        reply = super().answer(request)
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        return Reply(reply.body[start:], 206) if start and reply.status == 200 else reply

    def offer(self, folder):
        self.pages = {at + name: (folder / name).read_bytes() for name, at in ON_MIRROR.items()}


@pytest.fixture
def mirror(signed, settings, vendor, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(Mirror("mirror")) as server:
        url = SecretStr(server.url.replace("//", "//ana:hunter2@"))
        here = settings.model_copy(update={"anolis_mirror": url, "builder_image": "absent"})
        server.offer(signed)
        (installed := asyncio.Event()).set()
        server.said = lambda keys=vendor[1]: refusal(
            anolis.prepare(DEFAULT_RELEASE, keys, here, Silent(), installed)
        )
        yield server


async def test_the_default_release_is_fetched_by_name_once(mirror, signed, settings):
    rpms.write(settings.cache, {f"downloads/{SOURCE}.partial": (signed / SOURCE).read_bytes()[:99]})
    assert ACCEPTED in await mirror.said()
    assert dict(mirror.requests)[ON_MIRROR[SOURCE] + SOURCE]["Range"] == "bytes=99-"
    mirror.requests.clear()
    assert ACCEPTED in await mirror.said() and not mirror.requests


async def test_what_a_mirror_gets_wrong_is_not_kept(mirror, signed):
    page = ON_MIRROR[KERNEL] + KERNEL
    mirror.pages[page] = mirror.pages[page][:-50]
    assert "truncated or altered" in await mirror.said()
    mirror.pages[page] = (signed / DEVEL).read_bytes()
    assert f"downloaded as {KERNEL} is {DEVEL}" in await mirror.said()
    del mirror.pages[page]
    said = await mirror.said()
    assert f"did not give {KERNEL} (os: HTTP 404" in said and "hunter2" not in said
    mirror.offer(signed)
    assert ACCEPTED in await mirror.said()


@pytest.mark.parametrize(
    ("gcc", "more", "message"),
    [
        (None, "CONFIG_DEBUG_INFO_SPLIT=y\n", "CONFIG_DEBUG_INFO_SPLIT is on"),
        ("gcc (GCC) 1.2.3", "", "The kernel was built by gcc (GCC) 1.2.3. gcc here is"),
    ],
)
async def test_a_hopeless_kernel_is_refused_before_its_large_packages(
    mirror, tmp_path, gcc, more, message
):
    mirror.offer(tiny(tmp_path / "made", text=config(gcc, more)))
    assert message in await mirror.said(None)
    assert [path for path, _ in mirror.requests] == [ON_MIRROR[DEVEL] + DEVEL]


def test_the_command_line_prepares_the_default_release_by_name(cli, mirror, vendor):
    cli.env["LIVESMITH_ANOLIS_MIRROR"] = mirror.url
    key = cli.write("KEY", vendor[1][0])
    assert ACCEPTED in " ".join(
        cli("target", "prepare", DEFAULT_RELEASE, "--rpm-key", key, status=2).stderr.split()
    )
