"""Packs kernel RPMs as Anolis OS 23 lays them out, with rpmbuild and without compression."""

import contextlib
import gzip
import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from livesmith_kernel.binary import elf
from livesmith_kernel.prepare import host
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime import process

_SPEC = """\
%global __os_install_post %{{nil}}
%global debug_package %{{nil}}
%global _build_id_links none
%global _binary_payload w0.ufdio
%global _source_payload w0.ufdio
%global __spec_install_pre %{{___build_pre}}
%global __spec_clean_body %{{nil}}
%global _use_internal_dependency_generator 0
%global __find_provides %{{nil}}
%global __find_requires %{{nil}}
Name: kernel
Version: {version}
Release: {release}
Summary: A kernel
License: GPLv2
AutoReqProv: no
{sources}
%description
%package devel
Summary: Its headers
AutoReqProv: no
%description devel
%package debuginfo
Summary: Its debug information
AutoReqProv: no
%description debuginfo
%prep
exit 0
{prep}
%install
mkdir -p %{{buildroot}} && cp -al {root}/. %{{buildroot}}
%files
/lib/modules
%files devel
/usr/src/kernels
%files debuginfo
/usr/lib/debug
"""
# What Kbuild needs beside the files that the kernel is compiled from.
_WHOLE = ("scripts/", "include/", "arch/x86/", "kernel/", "lib/vdso/", "security/selinux/include/")
_WHOLE += tuple(f"tools/{name}/" for name in ("arch/x86", "bpf/resolve_btfids", "build", "include"))
_WHOLE += tuple(f"tools/{name}/" for name in ("lib", "objtool", "scripts"))


def install_tools():
    host.install_system_packages(Silent(), host.FOR_RPMS | {"gpg": "gpg", "gpg-agent": "gpg-agent"})


def run(*argv, **env):
    env = {**os.environ, "PATH": process.search_path(), **env}
    done = subprocess.run([str(word) for word in argv], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write(root, files):
    for name, content in files.items():
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, file)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)


def tar_of(*entries, mode="w"):
    """Each entry is a name and its text, or a name, a kind and a link's destination."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        for name, *rest in entries:
            entry, content = tarfile.TarInfo(name), b""
            if len(rest) == 1:
                entry.size = len(content := rest[0].encode())
            else:
                entry.type, entry.linkname = rest
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def pack(folder, version, prep=""):
    """Makes four RPMs in folder/rpms, of folder/root and folder/sources."""
    names = sorted(file.name for file in (folder / "sources").iterdir())
    sources = [f"{'Patch' if '.patch' in n else 'Source'}{i}: {n}" for i, n in enumerate(names)]
    fields = dict(zip(("version", "release"), version.split("-"), strict=True))
    spec = _SPEC.format(**fields, sources="\n".join(sources), root=folder / "root", prep=prep)
    (folder / "kernel.spec").write_text(spec)
    macros = dict.fromkeys(("_topdir", "_tmppath", "_dbpath"), folder / "build")
    macros |= dict.fromkeys(("_rpmdir", "_srcrpmdir"), folder / "rpms")
    macros["_sourcedir"] = folder / "sources"
    macros["_rpmfilename"] = "%%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm"
    defines = [word for item in macros.items() for word in ("--define", "{} {}".format(*item))]
    run("rpmbuild", "-ba", "--quiet", "--nodeps", *defines, folder / "kernel.spec")
    for spent in ("root", "sources", "build"):
        shutil.rmtree(folder / spent)
    return folder / "rpms"


@contextlib.contextmanager
def vendor(folder):
    """Gives a function that signs RPMs, and the file of its public key."""
    folder.mkdir(mode=0o700)
    home = {"GNUPGHOME": str(folder), "HOME": str(folder)}
    try:
        make = ("--batch", "--passphrase", "", "--quick-generate-key", "Vendor", "rsa2048", "sign")
        run("gpg", *make, **home)
        (folder / "KEY").write_bytes(run("gpg", "--armor", "--export", **home))
        signer = ("--define", "_gpg_name Vendor", "--define", f"__gpg {process.which('gpg')}")
        yield (lambda *files: run("rpmsign", *signer, "--addsign", *files, **home)), folder / "KEY"
    finally:
        run("gpgconf", "--kill", "gpg-agent", **home)


def _is_needed(path, target):
    name = path.rpartition("/")[2]
    builds = name.startswith(("Kconfig", "Makefile", "Kbuild"))
    return builds or path.startswith(_WHOLE) or path in target.compiled_files


def of_target(target, modules, version, folder):
    """With only these modules, and only the source that the target's kernel needs."""
    release, tree = target.release, target.tree
    configured = (tree / ".config.old").stat().st_mtime  # whatever is as new was generated
    found = run("find", tree, "!", "-type", "d", "-printf", r"%T@ %P\n").decode().splitlines()
    shipped = [p for t, p in (line.split(" ", 1) for line in found) if float(t) < configured - 60]
    write(folder, {"list": "\n".join(p for p in shipped if _is_needed(p, target))})
    write(folder / "sources", {f"kernel-{version.split('-')[0]}-x86_64.config": tree / ".config"})
    tarball, rename = folder / f"sources/linux-{version}.tar", f"s,^,linux-{version}/,S"
    run("tar", "-cf", tarball, "-C", tree, "--transform", rename, "-T", folder / "list")

    kernel = folder / f"root/lib/modules/{release}"
    installed = target.root / f"lib/modules/{release}"
    symvers = gzip.compress((tree / "Module.symvers").read_bytes(), 1)
    write(kernel, {"vmlinuz": target.boot_image, "config": tree / ".config", "symvers.gz": symvers})
    write(kernel, {n: installed / n for n in ("modules.order", "modules.builtin")})
    (kernel / "build").symlink_to(f"/usr/src/kernels/{release}")
    (kernel / "source").symlink_to("build")

    devel = folder / f"root/usr/src/kernels/{release}"
    headers = [p for p in shipped if p.startswith("include/net/netfilter/")]
    write(devel, {n: tree / n for n in (".config", "Makefile", "Module.symvers", *headers)})
    write(devel, {"vmlinux.id": f"{elf.build_id_of(target.vmlinux)}\n"})

    debug = folder / f"root/usr/lib/debug/lib/modules/{release}"
    write(debug, {"vmlinux": target.vmlinux})
    for module in modules:
        stripped, split = kernel / "kernel" / module, debug / "kernel" / f"{module}.debug"
        write(kernel / "kernel", {module: target.debug_modules / module})
        split.parent.mkdir(parents=True, exist_ok=True)
        # As find-debuginfo does for a kernel.
        run("eu-strip", "--remove-comment", "--reloc-debug-sections", "-f", split, stripped)
    return pack(folder, version)
