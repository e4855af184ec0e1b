"""The commands that a page suggests, as they work on the machine of whoever reads it."""

import re
import shlex

# Those that take --server. Any other is for whoever runs the server.
REMOTE = (
    "approve|bundle|bundles|cancel|export|hosts|pause|promote|publish|recover|reinstate|reject"
    "|replay|resolve|resume|retry|revoke|rings|run|status|timeline|triage|vex|withdraw"
)
_COMMAND = re.compile(rf"`(livesmith (?:{REMOTE})(?: [^`]*)?)`")


def through(text: str, server: str | None) -> str:
    """Each command between backticks gets the server's address."""
    if server is None:
        return text
    return _COMMAND.sub(lambda found: f"`{found[1]} --server {shlex.quote(server)}`", text)
