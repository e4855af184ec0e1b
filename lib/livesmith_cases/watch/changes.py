"""Notices that the records no longer stand by a fix which is in a bundle. Pure."""

from livesmith_cases.watch.state import KernelWatch
from livesmith_contracts.inputs import BundledFix
from livesmith_contracts.watch import PassedOver, ShippedFixChanged


def change_of(fix: BundledFix, watch: KernelWatch) -> ShippedFixChanged | None:
    cve_id = fix.cve_id
    # A fix that a person ran and bundled has no `then`.
    then, now = watch.taken.get((cve_id, fix.run_id)), watch.records.get(cve_id)
    if now is None or now.run_id == fix.run_id:
        return None
    about = {"target": watch.target, "cve_id": cve_id, "digest": now.digest}
    stays = "Its patch stays on the hosts: `livesmith withdraw` takes it off, and `admit` keeps it."
    if now.passed_over is PassedOver.REJECTED:
        reason = f"{cve_id} has been rejected by its issuer. {stays}"
        return ShippedFixChanged.model_validate(about | {"change": "rejected", "reason": reason})
    if now.run_id is None:
        return None
    if now.reverted_by and not (then and then.reverted_by):
        reason = f"The fix of {now.reverted_by} reverts this one. {stays}"
    elif then and then.backported and not now.backported:
        reason = f"The records no longer name a fix on this kernel's branch. {stays}"
    elif then and then.commits != now.commits:
        reason = (
            f"The records now give the fix as {', '.join(now.commits) or 'no commit'}, where they "
            f"gave {', '.join(then.commits) or 'none'}. Run {now.run_id} builds it, and the patch "
            "that has shipped stays until a new one replaces it."
        )
        return ShippedFixChanged.model_validate(about | {"change": "fixed_again", "reason": reason})
    else:
        return None
    return ShippedFixChanged.model_validate(about | {"change": "reverted", "reason": reason})
