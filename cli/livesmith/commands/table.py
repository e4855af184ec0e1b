"""Every command by name. A command's module is imported only when the command is asked for."""

import importlib
from typing import Any

import typer
from typer.core import TyperCommand

from livesmith.gc_freeze import lasting
from livesmith.repeated_options import RefusingRepeats

# The module of each command, in this package unless its name has a dot, and its line in
# `livesmith --help`. A test holds that line to the first sentence of the command's own help.
COMMANDS = {
    "run": ("run", "Build and verify a livepatch for each CVE of a list."),
    "status": ("status", "Show where each case of a run stands, and what no worker can take."),
    "cancel": ("manage", "End a run's open cases."),
    "retry": (
        "manage",
        "Start the failed, manual and cancelled cases of a run again, perhaps with new files.",
    ),
    "replay": (
        "manage",
        "Write a run's folder again from the log or an archive alone, as DIR/RUN.",
    ),
    "serve": ("serve", "Run one service, or all of them, until it is stopped."),
    "resolve": ("resolve", "Find the commits that fix each CVE on a kernel's branch."),
    "triage": (
        "triage",
        "Say which CVEs affect each kernel and what they need, without building anything.",
    ),
    "vex": (
        "vex",
        "Print OpenVEX that tells a scanner which CVEs a host's or a bundle's livepatch fixes.",
    ),
    "notifications": (
        "notifications",
        "Show whether notifications arrive, or send one to try the channels.",
    ),
    "inspect": (
        "inspect",
        "Show what a patch changes in a target, and whether a livepatch can carry it.",
    ),
    "adapt": (
        "adapt",
        "Print a patch as adapted to a target's source, by the rules alone and without a build.",
    ),
    "compare": (
        "compare",
        "Judge whether a backport or a rewrite makes the same change to a target as the fix.",
    ),
    "packages": (
        "packages",
        "Write livesmith-host and the meta-package as .deb and .rpm, for a repository of your own.",
    ),
    "explain": ("explain", "Say why a kpatch-build failed."),
    "approve": (
        "review",
        'Make a candidate that you have read a success, or confirm a claim of "not affected".',
    ),
    "reject": ("review", "Turn a candidate or a claim down."),
    "revoke": ("revoke", "Withdraw a success, its patch in every run, and all that rests on it."),
    "reinstate": (
        "reinstate",
        "Let a patch that was revoked or rejected by mistake be tried again.",
    ),
    "recover": ("recover", "Show what the log has lost."),
    "timeline": (
        "timeline",
        "Tell the story of a CVE across runs, or of a module that you found on a host.",
    ),
    "hosts": (
        "hosts",
        "Show hosts by kernel, ring and bundle, and which are protected against a CVE.",
    ),
    "forget": ("hosts", "Take retired hosts off the list, or free a host's id for another token."),
    "page": ("page", "Write a run's web pages as files that need no server."),
    "export": (
        "audit",
        "Write a run's events and blobs as an archive, with a manifest to keep elsewhere.",
    ),
    "audit": ("audit", "Check an archive, and make its decisions again."),
    "memory": (
        "memory",
        "Show what verified cases have taught, as a run that started now would have it.",
    ),
    "index": (
        "knowledge",
        "Index a target's source, CVE records, fixes and past cases, as far as they have changed.",
    ),
    "search": (
        "knowledge",
        "Find source, documentation, records and past cases, by name or by description.",
    ),
    "ask": ("knowledge", "Answer a question about a target from the index, citing file and line."),
    "bundle": (
        "bundle",
        "Make one cumulative module and its packages from successes, and verify it as an upgrade.",
    ),
    "watch": ("watch", "Take each new CVE to a fix, a bundle and the first ring, by a policy."),
    "watched": ("watched", "Show where each watched CVE stands, and which need a person."),
    "admit": ("watched", "Let a success that waits into the watch's next bundle."),
    "bundles": (
        "bundles",
        "List the bundles, or say where one's fixes came from and who approved and released them.",
    ),
    "publish": ("rings", "Give a bundle to a ring, and write the signed apt and dnf repositories."),
    "promote": ("rings", "Give a ring the bundles that the ring before it has."),
    "pause": ("rings", "Stop a ring from taking and offering bundles."),
    "resume": ("rings", "Let a paused ring take and offer bundles again."),
    "withdraw": (
        "withdraw",
        "Take a fix off the hosts: give each ring that has it a bundle without it.",
    ),
    "rings": ("rings", "Show the bundles that each ring has, and what is paused or withdrawn."),
    "enroll": ("enroll", "Print the script that puts a Debian or RPM host into a ring."),
    "demo": ("demo", "Set everything up, and take six real CVEs through an ordinary run."),
    "doctor": ("doctor", "Check this machine, and say what to do about whatever is wrong."),
    "provision": ("provision", "Create a cluster's streams, as its administrator."),
    "bench": (
        "livesmith_benchmarks.performance.command",
        "Measure builds, commands, and the services on a long log.",
    ),
    "bench-watch": (
        "livesmith_benchmarks.history.command",
        "Replay the records' history through the watch, kill it at random, and count its answers.",
    ),
    "eval": (
        "livesmith_benchmarks.evaluation.command",
        "Run a folder of cases, and score what comes of them.",
    ),
    "target": ("target", "Prepare and list the kernels that can be patched."),
    "workloads": ("workloads", "List, measure and try the verifier's workloads."),
    "token": ("token", "Make, list and remove the API's tokens."),
}


def load(name: str) -> Any:
    """The module's function of that name or, for a group of commands, the module's `app`."""
    where = COMMANDS[name][0]
    module = importlib.import_module(where if "." in where else f"livesmith.commands.{where}")
    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    if function := getattr(module, name.replace("-", "_"), None):
        holder.command(name)(function)
    else:
        holder.add_typer(module.app, name=name)
    return typer.main.get_group(holder).commands[name]


class LazyCommands(RefusingRepeats):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            with lasting():
                self.add_command(load(args[0]))
        return super().resolve_command(ctx, args)
