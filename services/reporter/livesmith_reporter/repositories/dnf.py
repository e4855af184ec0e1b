"""One ring's dnf repository, made with rpmsign and createrepo_c."""

import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from livesmith_reporter.repositories.offers import Offer
from livesmith_reporter.repositories.signing_key import SigningKey
from livesmith_runtime import process
from livesmith_runtime.files import write_atomically


def folder(root: Path, ring: str) -> Path:
    return root / "dnf" / ring


async def write(
    root: Path,
    ring: str,
    listed: dict[str, bytes],
    unlisted: dict[str, bytes],
    advisories: Mapping[str, Offer],
    key: SigningKey,
    scratch: Path,
) -> None:
    """`advisories` are by the package's file name."""
    rpms = {name: scratch / "repo/Packages" / name for name in listed}
    rpms |= {name: scratch / "unlisted" / name for name in unlisted}
    for name, data in (listed | unlisted).items():
        write_atomically(rpms[name], data)
    await key.sign_rpms(list(rpms.values()))
    create = ["createrepo_c", "--quiet", "--no-database", "--general-compress-type=gz", "repo"]
    await process.run(create, cwd=scratch, timeout=600)
    entries = [await _advisory(rpms[name], offer) for name, offer in advisories.items()]
    updates = ElementTree.Element("updates")
    updates.extend(entries)
    ElementTree.ElementTree(updates).write(scratch / "updateinfo.xml", "utf-8", True)
    modify = ["modifyrepo_c", "--compress-type=gz", "updateinfo.xml", "repo/repodata"]
    await process.run(modify, cwd=scratch, timeout=600)
    repodata = scratch / "repo/repodata"
    await key.sign(repodata / "repomd.xml", repodata / "repomd.xml.asc")

    packages = folder(root, ring) / "Packages"
    for name, file in rpms.items():
        write_atomically(packages / name, file.read_bytes())
    _switch(folder(root, ring) / "repodata", repodata)
    for file in [file for file in packages.iterdir() if file.name not in rpms]:
        file.unlink()


def _switch(link: Path, made: Path) -> None:
    """repomd.xml and its signature are two files, so a link changes both at once."""
    new = link.with_name(f".repodata-{secrets.token_hex(4)}")
    shutil.copytree(made, new)
    if (link / "repomd.xml").exists():  # a client may have just read it
        outgoing = (link / "repomd.xml").read_text(errors="replace")
        for file in link.iterdir():
            if f"repodata/{file.name}" in outgoing and not (new / file.name).exists():
                shutil.copy2(file, new)
    if link.is_dir() and not link.is_symlink():  # the folder was restored from a copy
        shutil.rmtree(link)
    (pointer := new.with_suffix(".link")).symlink_to(new.name)
    before = link.resolve()  # a web server may have just followed the link
    pointer.replace(link)
    for old in [old for old in link.parent.glob(".repodata-*") if old not in (new, before)]:
        old.unlink() if old.is_symlink() else shutil.rmtree(old)


async def _advisory(rpm: Path, offer: Offer) -> ElementTree.Element:
    """What `dnf updateinfo` and `dnf upgrade --cve` read."""
    release, add = offer.release, ElementTree.SubElement
    tags = ("name", "epoch", "version", "release", "arch")
    query = "--queryformat=<%{NAME} %{EPOCHNUM} %{VERSION} %{RELEASE} %{ARCH}>"
    read = ["rpm", "--query", "--nosignature", f"--dbpath={rpm.parents[2]}/db", query, "--package"]
    said = (await process.run([*read, rpm], timeout=60)).text  # perhaps among warnings
    nevra = dict(zip(tags, said.rpartition("<")[2].partition(">")[0].split(), strict=True))
    kind = "security" if release.cves else "bugfix"
    about = {"from": "livesmith", "status": "final", "type": kind, "version": "1"}
    update = ElementTree.Element("update", about)
    add(update, "id").text = f"LIVESMITH-{release.target.release}-{release.number}"
    add(update, "title").text = f"Livepatch {release.bundle} for Linux {release.target.release}"
    add(update, "issued", date=f"{offer.time:%Y-%m-%d %H:%M:%S}")
    add(update, "description").text = (
        f"It holds a patch for each of: {', '.join(release.cves)}."
        if release.cves
        else "Every fix was withdrawn, so this package has no module."
    )
    references = add(update, "references")
    for cve in release.cves:
        link = f"https://www.cve.org/CVERecord?id={cve}"
        add(references, "reference", href=link, id=cve, type="cve", title=cve)
    collection = add(add(update, "pkglist"), "collection", short="livesmith")
    add(collection, "name").text = "livesmith"
    add(add(collection, "package", nevra), "filename").text = rpm.name
    return update
