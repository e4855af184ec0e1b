"""A kernel's .deb files as input: small real ones in four layouts, whole and spoiled."""

import bz2
import lzma
import struct

import pytest

from livesmith_kernel import distributions
from livesmith_kernel.prepare import deb_kernel, finish, host
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime.errors import InputError
from tests.support import rpms

pytestmark = pytest.mark.slow

VERSION, BUILT = "6.8.1-2", "#1 SMP Mon Jan 5 10:00:00 UTC 2026"
TREE = {"Makefile": "", "Kconfig": "", "kernel/fork.c": "", "include/linux/a.h": "one\n"}
RT_PATCH = "--- a/include/linux/a.h\n+++ b/include/linux/a.h\n@@ -1 +1 @@\n-one\n+real time\n"


class Accepted(Exception):
    """All is in order up to the source, which is no kernel's and cannot be configured."""


def boot_image(release, built=BUILT):
    return bytes(0x20E) + struct.pack("<H", 0x10) + f"{release} (a@b) {built}\0".encode()


def config(more=""):
    gcc = rpms.run("gcc", "--version").decode().splitlines()[0]
    options = ("X86_64", "LIVEPATCH", "DEBUG_INFO", "MODULE_UNLOAD")
    return f'CONFIG_CC_VERSION_TEXT="{gcc}"\n{more}' + "".join(f"CONFIG_{o}=y\n" for o in options)


def tarball(mode):
    return rpms.tar_of(*((f"linux/{name}", text) for name, text in TREE.items()), mode=mode)


class Kernel:
    """Its packages by name, each as its files by path."""

    def __init__(self, folder, layout):
        self.folder, self.fields, self.tree = folder, {}, None
        self.release = {"debian": "6.8.1+deb13-amd64", "rt": "6.8.1+deb13-rt-amd64"}.get(
            layout, f"6.8.1-2-{layout}"
        )
        release, debug = self.release, "usr/lib/debug"
        self.headers, self.boot = f"usr/src/linux-headers-{release}", f"boot/vmlinuz-{release}"
        self.module = f"lib/modules/{release}/kernel/m.ko"
        banners = (f"Linux version {release} (a@b) (gcc, ld) {b}\\n" for b in ("# SMP", BUILT))
        banner = f'const char b[] = "{"".join(banners)}";'
        rpms.write(folder, {"v.c": banner, "v.lds": "SECTIONS { .notes : { *(.note.gnu.b*) } }"})
        link = ("-nostdlib", "-static", "-Wl,--build-id", "-T", folder / "v.lds")
        rpms.run("gcc", *link, "-o", folder / "vmlinux", folder / "v.c")
        whole, stripped, no_code = self.compile("int m(void) { return 1; }")
        image = {self.boot: boot_image(release)}
        modules = {f"boot/config-{release}": config(), self.module: stripped}
        headers = {f"{self.headers}/Module.symvers": "", f"{self.headers}/.config": config()}
        unstripped = {f"{debug}/boot/vmlinux-{release}": folder / "vmlinux"}
        unstripped[f"{debug}/{self.module}"] = whole
        included = {f"{self.headers}/include/linux/a.h": "one\n"}
        if layout in ("debian", "rt", "generic"):
            common = "linux-headers-6.8.1-common" + "-rt" * (layout == "rt")
            text = "real time\n" if layout == "rt" else "one\n"
            self.packages = {common: {f"usr/src/{common}/include/linux/a.h": text}}
            self.fields = {common: {"Architecture": "all"}}
            self.fields[f"linux-headers-{release}"] = {"Depends": f"gcc | cc, {common} (= 1)"}
            self.packages[f"linux-headers-{release}"] = headers
        if layout in ("debian", "rt"):
            headers[f"{self.headers}/.config"] = config('CONFIG_BUILD_SALT="x"\n')
            modules[f"usr/{self.module}.xz"] = lzma.compress(modules.pop(self.module))
            self.packages[f"linux-image-{release}-unsigned"] = image | modules
            self.packages[f"linux-image-{release}-dbg"] = unstripped
            source = {"usr/src/linux-source-6.8.tar.xz": tarball("w:xz")}
            self.packages["linux-source-6.8"] = source
        elif layout == "generic":  # Ubuntu's
            self.packages |= {f"linux-image-{release}": image, f"linux-modules-{release}": modules}
            self.packages[f"linux-image-unsigned-{release}-dbgsym"] = unstripped
            packed = "usr/src/linux-source-6.8.0/linux-source-6.8.0.tar.bz2"
            self.packages["linux-source-6.8.0"] = {packed: bz2.compress(tarball("w"))}
        elif layout == "pve":
            self.packages = {f"proxmox-kernel-{release}-signed": image | modules}
            self.packages[f"proxmox-headers-{release}"] = headers | included
            self.packages[f"proxmox-kernel-{release}-dbgsym"] = unstripped
        else:  # make bindeb-pkg
            unquoted = headers.pop(f"{self.headers}/.config").replace('"', "")
            headers[f"{self.headers}/include/config/auto.conf"] = unquoted
            self.packages = {f"linux-image-{release}": image | modules, "linux-libc-dev": {}}
            self.packages[f"linux-headers-{release}"] = headers | included
            self.packages[f"linux-image-{release}-dbg"] = {
                f"{debug}/lib/modules/{release}/vmlinux": folder / "vmlinux",
                f"{debug}/{self.module}": no_code,
            }
        if layout in ("pve", "own"):
            rpms.write(folder / "tree", TREE)
            self.tree = folder / "tree"
        if layout == "rt":
            series = [("debian/patches-rt/series", "# A comment\na.patch\n")]
            packaging = rpms.tar_of(*series, ("debian/patches-rt/a.patch", RT_PATCH), mode="w:xz")
            rpms.write(folder / "debs", {f"linux_{VERSION}.debian.tar.xz": packaging})

    def compile(self, code):
        rpms.write(self.folder, {"m.c": code})
        made = [self.folder / name for name in ("whole", "stripped", "no_code")]
        rpms.run("gcc", "-g", "-r", "-Wl,--build-id", "-o", made[0], self.folder / "m.c")
        rpms.run("objcopy", "--strip-debug", made[0], made[1])
        rpms.run("objcopy", "--only-keep-debug", made[0], made[2])
        return [file.read_bytes() for file in made]

    def holder(self, ending):
        [name] = (name for name in self.packages if name.endswith(ending))
        return name

    def pack(self):
        (self.folder / "debs").mkdir(exist_ok=True)
        for name, files in self.packages.items():
            fields = {"Package": name, "Version": VERSION, "Architecture": "amd64"}
            fields |= {"Maintainer": "a", "Description": "b", **self.fields.get(name, {})}
            control = "".join(f"{key}: {value}\n" for key, value in fields.items())
            rpms.write(self.folder / name, {"DEBIAN/control": control, **files})
            file = self.folder / "debs" / f"{name}.{'ddeb' if 'dbgsym' in name else 'deb'}"
            rpms.run("dpkg-deb", "-Znone", "--nocheck", "--build", self.folder / name, file)
        return self.folder / "debs"


@pytest.fixture
def prepare(settings, monkeypatch):
    async def accept(headers, staging, release, hint):
        raise Accepted(staging)

    host.install_system_packages(Silent(), host.FOR_DEBS)
    monkeypatch.setattr(finish, "configure_as", accept)
    return lambda kernel, *paths, release=None: deb_kernel.from_files(
        paths or [kernel.pack()],
        kernel.tree,
        release,
        distributions.compiler_image,
        settings,
        Silent(),
    )


@pytest.mark.parametrize("layout", ["debian", "rt", "generic", "pve", "own"])
async def test_each_layout_gives_the_parts_of_a_target(prepare, tmp_path, layout):
    kernel = Kernel(tmp_path / "made", layout)
    with pytest.raises(Accepted) as accepted:
        await prepare(kernel)
    staging = accepted.value.args[0]
    assert staging.boot_image.read_bytes() == boot_image(kernel.release)
    assert (staging.root / kernel.module).is_file()
    header = (staging.tree / "include/linux/a.h").read_text()
    assert header == ("real time\n" if layout == "rt" else "one\n")
    sections = rpms.run("readelf", "-SW", staging.debug_modules / "m.ko").decode().split()
    assert sections[sections.index(".text") + 1] == "PROGBITS" and ".debug_info" in sections


def replace(ending, path, content):
    def spoil(kernel):
        files = kernel.packages[kernel.holder(ending)]
        [name] = (name for name in files if path in name)
        files[name] = content(kernel)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda k: k.packages.pop(k.holder("-dbg")), "missing: debug"),
        (lambda k: k.packages.pop(k.holder("-common-rt")), "missing: common headers"),
        (lambda k: k.packages.pop("linux-source-6.8"), "missing: source"),
        (lambda k: k.packages.update({"linux-headers-6.9.0-amd64": {}}), "of several kernels"),
        (lambda k: k.fields.update({"linux-source-6.8": {"Version": "6.8.1-3"}}), "not built with"),
        (lambda k: k.fields.update({k.holder("-dbg"): {"Architecture": "arm64"}}), "not for amd64"),
        (lambda k: next(k.folder.glob("debs/*.xz")).unlink(), "real-time patches are missing"),
        (replace("-unsigned", "config", lambda k: config("CONFIG_A=y\n")), "differ in CONFIG_A"),
        (replace("-unsigned", "vmlinuz", lambda k: boot_image(k.release, "#2")), "is not the one"),
        (replace("-unsigned", "vmlinuz", lambda k: b""), "is not the one"),
        (replace("-dbg", "m.ko", lambda k: k.compile("int n;")[0]), "from different builds"),
        (replace("-common-rt", "a.h", lambda k: "two\n"), "include/linux/a.h differs"),
    ],
)
async def test_the_packages_must_be_one_whole_build(prepare, tmp_path, settings, spoil, message):
    spoil(kernel := Kernel(tmp_path / "made", "rt"))
    with pytest.raises(InputError, match=message):
        await prepare(kernel)
    assert not list(settings.cache.glob("targets/*/"))


async def test_a_file_that_is_no_whole_package_is_named(prepare, tmp_path):
    folder = (kernel := Kernel(tmp_path / "made", "debian")).pack()
    with pytest.raises(InputError, match=r"not of 6\.9"):
        await prepare(kernel, folder, release="6.9")
    with pytest.raises(InputError, match="There is no file"):
        await prepare(kernel, folder, tmp_path / "absent.deb")
    file = folder / f"{kernel.holder('-dbg')}.deb"
    file.write_bytes(file.read_bytes()[:-9000])
    with pytest.raises(InputError, match=r"-dbg 6\.8\.1-2 cannot be unpacked"):
        await prepare(kernel, folder)
    file.write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"-dbg\.deb is not a Debian package"):
        await prepare(kernel, folder)
