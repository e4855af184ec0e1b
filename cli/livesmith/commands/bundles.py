"""`livesmith bundles`"""

from collections.abc import Iterator
from typing import Annotated

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith.commands.rings import Kernel, by
from livesmith_contracts.report import ManifestFix
from livesmith_reporter.bundle_manifest import origin_in_words
from livesmith_reporter.bundle_records import BundleRecord, get_bundle_record, list_bundles
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line


def bundles(
    bundle: Annotated[
        str | None, typer.Argument(metavar="[BUNDLE]", help="Give this one's whole record.")
    ] = None,
    kernel_version: Kernel = None,
    line: Annotated[str | None, typer.Option(metavar="NAME", help="Only of this line.")] = None,
    cve: Annotated[str | None, typer.Option(metavar="ID", help="Only those with it.")] = None,
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """List the bundles, or say where one's fixes came from and who approved and released them."""
    if bundle and (line or cve):
        raise InputError("--line and --cve are for the list.", hint="Leave them or the name out.")
    if bundle:
        record = call(
            get_bundle_record, server, nats_url, bundle=bundle, kernel_version=kernel_version
        )
        if as_json:
            console.print_json(record.model_dump(mode="json"))
        else:
            for indent, said in _told(record):
                print("  " * indent + one_line(said, 4000))
        return
    listed = call(list_bundles, server, nats_url, kernel_version=kernel_version, line=line, cve=cve)
    if as_json:
        console.print_json(listed.model_dump(mode="json"))
    elif not listed.bundles:
        console.say("There is no such bundle. `livesmith bundle` makes one.")
    else:
        rows = (
            (
                each.name,
                each.kernel_version,
                each.state,
                f"{each.requested_at:%Y-%m-%d %H:%M}",
                str(len(each.cves)),
                ", ".join(each.rings),
            )
            for each in listed.bundles
        )
        console.print_table(("Bundle", "Kernel", "State", "Requested", "CVEs", "Rings"), rows)


def _told(record: BundleRecord) -> Iterator[tuple[int, str]]:
    row, manifest = record.bundle, record.manifest
    yield 0, f"{row.name} for {row.kernel_version}: {row.state}"
    yield 1, f"Requested by {row.requested_by} on {row.requested_at:%Y-%m-%d %H:%M} UTC"
    if manifest:
        yield 1, f"Module {manifest.module.sha256}, from run {row.run_id}"
        yield 1, f"Signed by {manifest.signed_by}" if manifest.signed_by else "It is not signed"
        yield 1, f"In the VM: {manifest.headline or 'what ran was not recorded.'}"
    for revocation in filter(
        None, (record.revocation, *(manifest.revoked_fixes if manifest else ()))
    ):
        yield 1, str(revocation)
    for each in record.releases:
        yield 1, f"Released to {each.ring} by {by(each.released)}"
    if not record.releases:
        yield 1, "Released to no ring"
    for fix in record.withdrawn:
        yield 1, f"{fix.cve_id} was withdrawn by {by(fix.withdrawn)}"
    for member in manifest.fixes if manifest else ():
        yield 0, f"{member.cve_id}, from run {member.run_id}, with the patch {member.patch_sha256}"
        yield from ((1, said) for said in _of_a_fix(member))
        admissions = (each for each in record.admitted if each.cve_id == member.cve_id)
        yield from ((1, f"Admitted by {by(each.admitted)}") for each in admissions)
    if not manifest:
        yield from ((0, cve) for cve in row.cves)


def _of_a_fix(fix: ManifestFix) -> Iterator[str]:
    yield from origin_in_words(fix)
    yield f"Alone in the VM: {fix.headline or 'what ran was not recorded.'}"
    yield f"Its check in this bundle: {(fix.check or 'none').replace('_', ' ')}"
