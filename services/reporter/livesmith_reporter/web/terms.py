"""The words that pages use for states and steps, and what livesmith's own terms mean."""

import re
from collections.abc import Iterable, Mapping

from livesmith_contracts.advice import Strategy
from livesmith_contracts.codes import ReasonCode, Stage, Status
from livesmith_contracts.evidence import Finding
from livesmith_contracts.report import CaseSummary

# In the order in which a run's progress bar has them: each state's name, and its meaning.
STATES = {
    "success": ("success", "A module was built, audited, loaded and unloaded in a VM."),
    "candidate": ("to review", "A module was built and tried in a VM, and a person must judge it."),
    "manual_required": ("manual", "There is no module, and a person must take the next step."),
    "revoked": ("revoked", "A person found the module, or a fix in it, wrong. Do not load it."),
    "withdrawn": ("withdrawn", "A person ordered the fix off the hosts. No new bundle takes it."),
    "failed": ("failed", "The attempts ran out, the module failed in the VM, or a tool broke."),
    "skipped": ("skipped", "This kernel needs no module for it, or the case was cancelled."),
    "in_progress": ("in progress", "The case has not ended."),
}
BUNDLE_STATES = {
    "building": "It is being built, or tried in a VM.",
    "verified": "It passed in a VM, and can be released.",
    "failed": "It could not be built, or did not pass in a VM.",
    "revoked": "A person found it, or a fix in it, wrong. Hosts are no longer offered it.",
    "withdrawn": "It holds a fix that a person ordered off the hosts.",
    "empty": "It has no module, and makes hosts unload the bundle before it.",
    "abandoned": "It was asked for, and its build never began.",
    "paused": "A ring's hosts are not offered its bundle until it is resumed.",
    "damaged": "Its events cannot be read, so hosts are not offered it.",
}
HOST_STATES = {
    "loaded": "The installed bundle is in effect.",
    "none": "No bundle is installed for the running kernel.",
    "transition": "The kernel is still moving tasks to the new code.",
    "not_loaded": "A bundle is installed, and is not loaded.",
    "crashed": "The host went down after loading the bundle, and does not load it again.",
    "stalled": "Some task never moved to the new code, so the load was reversed.",
    "load_failed": "The kernel refused the module.",
    "foreign_livepatch": "Another vendor's livepatch is loaded, and is left alone.",
    "wrong_kernel": "The running kernel is another build than the one that the bundle is for.",
    "damaged": "The module does not have the digest that its package gives.",
    "key_missing": "The kernel enforces signatures, and lacks the module's key.",
    "silent": "The host has stopped checking in, so its state is not known.",
    "doubtful": "Several machines share its id, or its latest report was turned away.",
    "exposed": "Its kernel has the bug, and no fix is in effect.",
    "needs_reboot": "Its kernel has the bug, and no livepatch can fix it.",
    "unknown": "Nothing shows whether this host has the bug.",
    "safe_by_version": "By the CVE's record, this version lacks the bug. No source was checked.",
    "not_affected": "A case showed that this kernel needs no fix.",
    "protected": "The host reports that the fix is in effect.",
}
LEVELS = {
    1: "it was built",
    2: "it loaded in a VM, and took effect",
    3: "it loaded, took effect and unloaded in a VM",
    4: "it loaded and unloaded in a VM, where a test saw the fix work",
}
# A part of a page that has one of these words explains it.
GLOSSARY = {
    "case": "The work on one CVE for one kernel, within one run.",
    "level": "How far a module got: 1 built, 2 loaded and in effect in a VM, 3 also unloaded "
    "cleanly, 4 a test also saw the fix work. It does not say how much of the fix ran.",
    "generation": "A retry or a verdict reopens a case that has ended, as its next generation.",
    "attempt": "One patch that was tried. The first is the fix as it came, and each later one is "
    "a rewrite.",
    "rewrite": "The fix, changed so that it fits this kernel or can be a livepatch.",
    "checker": "The part of livesmith that compares a rewrite with the original fix, statement "
    "by statement, and says where they differ.",
    "audit": "livesmith's search of the compiled module for changes that are unsafe in a running "
    "kernel, or that would have no effect there.",
    "candidate": "A module that was built and tried in a VM, and that a person must judge.",
    "pinned": "The kernel may keep a pointer into the module, so it can never be removed.",
    "redirected": "In the VM, the kernel sent calls of each patched function to its new code.",
    "generic load": "Ordinary system calls that keep the VM busy while a module loads and unloads.",
    "workload": "A program that drives the patched code in the VM. Its output is compared with "
    "that on the unpatched kernel.",
    "functional check": "A test for this one bug, given with the run. It must see the bug without "
    "the module, and not with it.",
    "target": "The kernel that the module is for, with its source and configuration.",
    "bundle": "One module that holds several fixes for one kernel, and replaces the one before it.",
    "ring": "A group of hosts that get a bundle together. A bundle passes through the rings in "
    "their order.",
    "overridden": "BPF or a kprobe has taken over a patched function, so its fix is not in effect.",
    "trace": "The id under which OpenTelemetry has this case's spans.",
    "resolver": "The service that finds a CVE's record and the commits that fix it.",
    "patcher": "The service that fits the fix to this kernel's source, and makes rewrites.",
    "builder": "The service that runs kpatch-build and the audit.",
    "verifier": "The service that tries a module in a VM.",
    "advisor": "The service that works out why an attempt failed, and plans the next.",
}
# The kinds of rewrite, as a plan names them.
GLOSSARY |= {
    Strategy.PLACE_HUNKS: "Puts hunks where they belong, although the lines around them differ.",
    Strategy.FOLLOW_FILE: "Applies the fix to the file in which this kernel has that code.",
    Strategy.ADAPT_API: "Adapts a call to the signature that the function has in this kernel.",
    Strategy.RENAME_HELPER: "Calls this kernel's equivalent of a helper that it lacks.",
    Strategy.ADD_INCLUDE: "Includes a header that the fix needs here.",
    Strategy.COPY_PREREQUISITE: "Copies a small definition from the kernel that the fix is from.",
    Strategy.ADAPT_CONDITIONAL: "Adapts a preprocessor condition to this kernel's options.",
    Strategy.FOLLOW_FIELD: "Uses the name or place that a structure's field has in this kernel.",
    Strategy.HOIST: "Copies a function that ftrace cannot hook, and has its callers use the copy.",
    Strategy.CONFINE_HEADER: "Copies a header's changed code into the files that use it.",
    Strategy.LOCALISE_EXPORT: "Drops a new EXPORT_SYMBOL, which a livepatch does not need.",
    Strategy.PLAIN_KEY: "Replaces a jump label or a static call with an ordinary test or call.",
    Strategy.KEEP_STATIC_LOCAL: "Keeps a static local variable that the fix drops or renames.",
    Strategy.WRAP_FUNCTION: "Points to a wrapper where the kernel's function has no ENDBR.",
    Strategy.COPY_TABLE: "Copies a constant table that the fix changes, and replaces its users.",
    Strategy.COPY_LIB_FUNCTION: "Copies a function of lib/ into the files of its callers.",
    Strategy.RESTRUCTURE: "Uses shadow variables and callbacks in place of changes to structures, "
    "data or init code.",
    Strategy.MODEL_PATCH: "Has a language model write the whole patch.",
}
# Of the lines of a diff.
MARKS = {
    "no code": "The line compiles to no instruction of its own, like a brace or a declaration.",
    "not watched": "The VM could not watch all of the line's code, so it may have run or not.",
}
EVENTS = {
    "CaseSubmitted": "submitted",
    "FixResolved": "fix looked up",
    "PatchAnalyzed": "fix analysed",
    "AttemptPrepared": "patch applies",
    "StepStarted": "step begun",
    "StepDeferred": "step put off",
    "StepAbandoned": "step given up",
    "BuildSucceeded": "built",
    "Verified": "passed in the VM",
    "VerifyFailed": "failed in the VM",
    "FailureClassified": "no further attempt",
    "LookupsAnswered": "source read for the model",
    "CaseHeld": "left to a person",
    "BundleFlagged": "fix revoked",
    "RulingApplied": "decision from elsewhere",
}
_OPEN_STEPS = {
    Stage.TASK_CREATED: "looking for the fix",
    Stage.PATCH_FETCHED: "analysing the fix",
    Stage.TARGET_CHECKED: "applying the fix",
    Stage.PATCH_APPLIED: "queued for a build",
    Stage.BUILD_RUNNING: "building",
    Stage.BUILD_SUCCEEDED: "queued for the VM",
    Stage.LOAD_TESTING: "in the VM",
    Stage.REWRITE_PLANNED: "rewriting",
}
_DOES_NOT_APPLY = (ReasonCode.CONTEXT_MISMATCH, ReasonCode.FILE_MISSING, ReasonCode.PARTIALLY_FIXED)
# Code and logs use the same words in other senses.
_NOT_PROSE = re.compile(r'<div class="listing.*?</table>|<code>.*?</code>|<[^>]*>', re.DOTALL)
_TERM = re.compile(rf"\b({'|'.join(GLOSSARY)})s?\b", re.IGNORECASE)


def words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


def used_in(html: str) -> dict[str, str]:
    found = {term.lower() for term in _TERM.findall(_NOT_PROSE.sub(" ", html))}
    return {str(term): meaning for term, meaning in GLOSSARY.items() if term in found}


def meanings(states: Iterable[str], table: Mapping[str, str]) -> dict[str, str]:
    shown = set(states)
    return {words(state): meaning for state, meaning in table.items() if state in shown}


def case_meanings(states: Iterable[str]) -> dict[str, str]:
    return meanings((STATES[state][0] for state in states), dict(STATES.values()))


def hunks_failed(finding: Finding) -> bool:
    """The step that applies a patch also stops one that applies and cannot be a livepatch."""
    return finding.code in _DOES_NOT_APPLY


def not_built(finding: Finding) -> str:
    return "does not apply" if hunks_failed(finding) else "cannot be built as it is"


def detail(row: CaseSummary) -> str:
    if row.status is None:
        return _OPEN_STEPS.get(row.stage, "planning the next attempt")
    if row.revoked_fixes:
        return "holds a revoked fix"
    if row.status is Status.SUCCESS:
        how = ", approved" if row.review else ", rewritten" if row.rewrites else ""
        return f"level {row.verification_level}{how}"
    code = row.skip_reason or row.reason_code
    said_by_its_state = code in (None, ReasonCode.REVOKED, ReasonCode.REVIEW_REQUIRED)
    return "" if said_by_its_state else words(str(code))
