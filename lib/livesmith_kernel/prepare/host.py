"""The system packages that building and verifying need, and the tools that we unpack."""

import asyncio
import os
import platform
import shutil
import signal
import subprocess
from collections.abc import Callable, Collection, Coroutine, Mapping
from pathlib import Path
from typing import Any

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.prepare import packages
from livesmith_kernel.prepare.progress import Held, Progress
from livesmith_kernel.prepare.staging import check_cache_path
from livesmith_kernel.tools import Tools
from livesmith_runtime import confinement, files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings

# Fedora's, where that is installed, and otherwise Debian's.
LIBCLANG = str(
    min(
        (
            *Path("/usr/lib64").glob("libclang.so.19*"),
            *Path("/usr/lib64/llvm19").glob("lib*/libclang.so.19*"),
        ),
        default="/usr/lib/llvm-19/lib/libclang-19.so.1",
    )
)
# Debian package: a program or a file that shows it to be there.
REQUIRED = {
    "bc": "bc",
    "binutils": "readelf",
    "bison": "bison",
    "ca-certificates": "update-ca-certificates",
    "cpio": "cpio",
    "dropbear-bin": "dropbear",
    "dwarves": "pahole",
    "e2fsprogs": "mke2fs",
    "flex": "flex",
    "gawk": "gawk",
    "gcc": "gcc",
    "kmod": "modprobe",
    "libc6-dev": "/usr/include/stdio.h",
    "libclang1-19": LIBCLANG,
    "libelf-dev": "/usr/include/libelf.h",
    "libssl-dev": "/usr/include/openssl/opensslv.h",
    "make": "make",
    "patch": "patch",
    # Without lsdiff, kpatch-build silently drops changes to lib/ and to assembly.
    "patchutils": "lsdiff",
    "perl": "perl",
    "pkgconf": "pkg-config",
    "qemu-system-x86": "qemu-system-x86_64",
    "rpm": "rpmbuild",
    "xz-utils": "xz",
    "zlib1g-dev": "/usr/include/zlib.h",
}
# The same for Fedora and Anolis. Their own kpatch is never used: Anolis's cannot read the padding
# that its kernel has before each function.
REQUIRED_WITH_DNF = {
    name: REQUIRED[name]
    for name in "bc binutils bison cpio dwarves flex gawk gcc kmod make patch patchutils".split()  # noqa: SIM905
} | {
    "/usr/bin/qemu-system-x86_64": "qemu-system-x86_64",  # its package has several names
    "ca-certificates": "update-ca-trust",
    "diffutils": "cmp",
    "elfutils-libelf-devel": "/usr/include/libelf.h",
    "findutils": "find",
    "glibc-static": "/usr/lib64/libc.a",
    "openssl-devel": "/usr/include/openssl/opensslv.h",
    "perl-interpreter": "perl",
    "pkgconf-pkg-config": "pkg-config",
    "rpm-build": "rpmbuild",
    "tar": "tar",
    "util-linux": "renice",
    "xz": "xz",
    "zlib-devel": "/usr/include/zlib.h",
}
# Not every repository has them. A disk image needs no dropbear, most fixes need no libclang, and a
# kernel that came as RPMs needs no .deb.
_WANTED_WITH_DNF = {"dropbear": "dropbear", "clang19-libs": LIBCLANG, "dpkg": "dpkg-deb"}
# Where there is Landlock, it is installed along with other packages, and never insisted on.
_BUBBLEWRAP = {"bubblewrap": "bwrap"}
# Only to prepare a target from RPMs. These have the same names everywhere.
FOR_RPMS = {"elfutils": "eu-unstrip", "gzip": "gzip", "zstd": "zstd"}
# Only for a kernel's .deb files by path. Their debug modules may lack the code.
FOR_DEBS = FOR_RPMS | {"bzip2": "bzip2", "dpkg": "dpkg-deb"}
# Only to write the repositories: those of either format, and of each.
_FOR_REPOSITORIES = {
    "any": {"gpg": "gpg", "gpg-agent": "gpg-agent", "rpm": "rpmsign"},
    "apt": {"apt-utils": "apt-ftparchive"},
    "dnf": {"createrepo-c": "createrepo_c"},
}
_FOR_REPOSITORIES_WITH_DNF = {
    "any": {"gnupg2": "gpg-agent", "rpm-build": "rpmbuild"},
    "apt": {"apt-utils": "apt-ftparchive", "dpkg": "dpkg-deb"},
    "dnf": {"createrepo_c": "createrepo_c", "rpm-sign": "rpmsign"},
}
# What downloading and unpacking a Debian package takes on Debian, beside apt and dpkg.
_FOR_UNPACKING = {"ca-certificates", "xz-utils"}

# Work that can begin before the system packages are there. The event says when they are.
EarlyWork = Callable[[Progress, asyncio.Event], Coroutine[Any, Any, object]]


def uses_dnf() -> bool:
    """By the distribution, since Fedora packages apt and Debian packages dnf."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return False
    family = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    return not {"anolis", "centos", "fedora", "rhel"}.isdisjoint(family)


def for_containers() -> dict[str, str]:
    """Debian's podman would bring crun, which refuses hybrid cgroups, and nothing for rootless."""
    return {"podman": "podman"} | ({} if uses_dnf() else {"runc": "runc", "uidmap": "newuidmap"})


def _absent(table: Mapping[str, str]) -> list[str]:
    return [
        package
        for package, sign in table.items()
        if not (Path(sign).exists() if sign.startswith("/") else process.which(sign))
    ]


def missing_packages(also: Mapping[str, str] | None = None) -> list[str]:
    required = {**(REQUIRED_WITH_DNF if uses_dnf() else REQUIRED), **(also or {})}
    needs_bubblewrap = _absent(_BUBBLEWRAP) and not confinement.has_landlock()
    return _absent(required | (_BUBBLEWRAP if needs_bubblewrap else {}))


def missing_tools(settings: Settings) -> list[str]:
    return [name for name, folder in Tools(settings.cache).folders.items() if not folder.exists()]


def set_up(settings: Settings, progress: Progress, also: Mapping[str, str] | None = None) -> None:
    """Call this outside the event loop."""
    check_cache_path(settings.cache)
    install_system_packages(progress, also)
    asyncio.run(install_tools(settings, progress))


async def set_up_beside(settings: Settings, progress: Progress, *work: EarlyWork) -> None:
    """Like set_up, while the work downloads and unpacks, for apt leaves the cores mostly idle."""
    check_cache_path(settings.cache)
    held, installed = Held(progress), asyncio.Event()

    async def install() -> None:
        try:
            await process.in_thread(install_system_packages, progress)
        except KeyboardInterrupt:  # sudo's own terminal passes Ctrl-C to apt alone
            signal.raise_signal(signal.SIGINT)
            await asyncio.Event().wait()  # for the signal's handler to cancel everything
        held.release()
        installed.set()

    async def begin() -> None:
        await process.together(
            *(start(held, installed) for start in work), install_tools(settings, held)
        )

    missing = set(missing_packages())
    if not missing or uses_dnf() or missing & _FOR_UNPACKING:
        await install()
        await begin()
    else:
        await process.together(install(), begin())


def install_system_packages(progress: Progress, also: Mapping[str, str] | None = None) -> None:
    """Install what is missing from the sources that the machine has, which are left alone."""
    wanted = _BUBBLEWRAP | (_WANTED_WITH_DNF if uses_dnf() else {})
    _install(progress, lambda: missing_packages(also), wanted)


def missing_for_repositories(formats: Collection[str]) -> list[str]:
    table = _FOR_REPOSITORIES_WITH_DNF if uses_dnf() else _FOR_REPOSITORIES
    return [package for part in ("any", *formats) for package in _absent(table[part])]


def install_for_repositories(progress: Progress, formats: Collection[str]) -> None:
    """A machine that only publishes needs no compiler and no QEMU."""
    _install(progress, lambda: missing_for_repositories(formats), {})


def _install(
    progress: Progress, required: Callable[[], list[str]], also: Mapping[str, str]
) -> None:
    """Those of `also` come along, and are not insisted on."""
    missing = required()
    if not missing:
        return
    missing += [name for name in _absent(also) if name not in missing]
    manager, options, install = "apt-get", "--no-install-recommends ", _with_apt
    if uses_dnf():
        manager, options, install = "dnf", "", _with_dnf
    by_hand = f"As root, run: {manager} install {options}{' '.join(missing)}"
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if not all(process.which(program) for program in (*sudo, manager)):
        raise Fault(
            ReasonCode.TOOL_MISSING,
            f"These packages are missing, and cannot be installed from here: {', '.join(missing)}.",
            hint=by_hand,
        )
    progress.say(f"Installing with {' '.join([*sudo, manager])}: {' '.join(missing)}")
    install(sudo, missing)
    if missing := required():
        raise Fault(
            ReasonCode.TOOL_MISSING,
            f"{manager} did not install {', '.join(missing)}.",
            hint=by_hand,
        )


def _with_apt(sudo: list[str], missing: list[str]) -> None:
    quiet = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive"]
    apt = [*quiet, "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", "-o", "Dpkg::Use-Pty=0"]
    # One unreachable source fails `update`, so only the install decides. dpkg first finishes an
    # interrupted install.
    _at_the_terminal([*quiet, "dpkg", "--configure", "--pending"])
    _at_the_terminal([*apt, "update"])
    _at_the_terminal(
        [*apt, "install", "--yes", "--fix-broken", "--no-install-recommends", *missing]
    )


def _with_dnf(sudo: list[str], missing: list[str]) -> None:
    dnf = [*sudo, "dnf", "--quiet", "--assumeyes", "--setopt=install_weak_deps=False", "install"]
    # One unknown name fails them all, and dnf 4 and 5 have different options to pass over it.
    if not _at_the_terminal([*dnf, *missing]) and len(missing) > 1:
        for package in missing:
            _at_the_terminal([*dnf, package])


def _at_the_terminal(command: list[str]) -> bool:
    """Not process.run: sudo needs the terminal to ask for a password."""
    done = subprocess.run(command, stdout=2, env={**os.environ, "PATH": process.search_path()})
    if done.returncode in (-signal.SIGINT, 128 + signal.SIGINT):
        raise KeyboardInterrupt
    return done.returncode == 0


async def install_tools(settings: Settings, progress: Progress, *names: str) -> None:
    """Unpack kpatch, nats-server and busybox, or the named ones, under the cache."""
    for name, folder in Tools(settings.cache).folders.items():
        if folder.exists() or (names and name not in names):
            continue
        async with files.locked(folder.with_name(f".{folder.name}.lock")):
            if folder.exists():
                continue
            package = packages.pinned(name)
            progress.say(f"Unpacking {name} {package.version} into {folder}")
            partial = folder.with_name(f".{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            await packages.unpack(await packages.download(package, settings, progress), partial)
            partial.rename(folder)
