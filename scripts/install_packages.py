"""Installs the packages of requirements.lock, and livesmith, for scripts/bootstrap.

uv does that several times as fast as pip, but reads none of pip's settings. So pip fetches uv,
and uv is given pip's settings. pip does the work if uv lacks one of them, or fails.
"""

import ast
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
_PIP_INSTALL = (*_PIP, "--quiet", "install", "--no-deps", "--no-compile")
_LIVESMITH = ("--no-build-isolation", "--editable", ".")

# pip's setting: the variables that say the same to uv, and what separates several values there.
_FOR_UV = {
    "cert": (("SSL_CERT_FILE",), None),
    "client-cert": (("SSL_CLIENT_CERT",), None),
    "default-timeout": (("UV_HTTP_TIMEOUT",), None),
    "extra-index-url": (("UV_EXTRA_INDEX_URL",), " "),
    "find-links": (("UV_FIND_LINKS",), ","),
    "index-url": (("UV_INDEX_URL",), None),
    "proxy": (("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), None),
    "retries": (("UV_HTTP_RETRIES",), None),
    "timeout": (("UV_HTTP_TIMEOUT",), None),
    "trusted-host": (("UV_INSECURE_HOST",), " "),
}
# These change neither what is installed nor where it comes from.
_IRRELEVANT = {
    "break-system-packages",
    "cache-dir",
    "disable-pip-version-check",
    "no-color",
    "no-input",
    "progress-bar",
    "quiet",
    "require-virtualenv",
    "root-user-action",
    "verbose",
}


def pip_settings(listing: str) -> dict[str, str]:
    """What holds for `pip install`, from the output of `pip config list`."""
    rows = [line.partition("=") for line in listing.splitlines()]
    return {
        name.removeprefix(section): value
        for section in ("global.", "install.", ":env:.")  # the later overrides the earlier
        for name, _, quoted in rows
        if name.startswith(section) and (value := ast.literal_eval(quoted))
    }


def uv_environment(settings: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str] | None:
    """None if uv cannot be told all of pip's settings."""
    if settings.keys() - _FOR_UV.keys() - _IRRELEVANT - {"constraint", "no-cache-dir"}:
        return None
    env = {name: value for name, value in given.items() if not name.startswith("UV_")}
    # pip looks in every index too, and the hashes decide which file is taken.
    env |= {"UV_NO_CONFIG": "1", "UV_INDEX_STRATEGY": "unsafe-best-match", "UV_SYSTEM_CERTS": "1"}
    if bundle := given.get("REQUESTS_CA_BUNDLE") or given.get("CURL_CA_BUNDLE"):
        env["SSL_CERT_FILE"] = bundle
    if "no-cache-dir" in settings:
        env["UV_NO_CACHE"] = "1"
    for setting, value in settings.items():
        names, separator = _FOR_UV.get(setting, ((), None))
        env |= dict.fromkeys(names, separator.join(value.split()) if separator else value)
    return env


def only(pins: str, lock: str) -> str:
    """The lock's entries, with their hashes, for pins such as `rich==15.0.0`."""
    entries = {entry.split()[0]: entry for entry in re.findall(r"^\w.*\n(?: .*\n)*", lock, re.M)}
    return "".join(entries[pin] for pin in pins.split())


def _succeeds(*command: str | Path, env: Mapping[str, str] | None = None) -> bool:
    return subprocess.run(command, env=env).returncode == 0


def install(lock: str, scratch: Path) -> bool:
    (scratch / "requirements.txt").write_text(lock)
    locked = ("--require-hashes", "--requirement", scratch / "requirements.txt")
    listing = subprocess.check_output([*_PIP, "config", "list"], text=True)
    settings = pip_settings(listing)
    if env := uv_environment(settings, os.environ):
        installer = ("--require-hashes", "--only-binary=:all:", "-r", "scripts/installer.lock")
        uv = (scratch / "bin/uv", "--quiet", "pip", "install", "--no-deps", "-p", sys.executable)
        # A constraint may forbid a locked version. With --require-hashes, uv takes no constraints.
        limits = [f"--constraint={file}" for file in settings.get("constraint", "").split()]
        if (
            _succeeds(*_PIP_INSTALL, *installer, "--target", scratch)
            and (not limits or _succeeds(*uv, "--dry-run", *limits, *locked[1:], env=env))
            and _succeeds(*uv, *locked, env=env)
            and _succeeds(*uv, *_LIVESMITH, env=env)
        ):
            return True
        print("uv did not install the packages, so pip tries.", file=sys.stderr)
    pip = (*_PIP_INSTALL, "--force-reinstall")  # uv may have left half a package
    return _succeeds(*pip, *locked) and _succeeds(*pip, *_LIVESMITH)


def main() -> int:
    lock = Path("requirements.lock").read_text()
    if sys.argv[1:] == ["--runtime"]:
        lock = only(Path("scripts/runtime.pins").read_text(), lock)
    # In the environment, since /tmp may not allow programs to run.
    with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch:
        try:
            return 0 if install(lock, Path(scratch)) else 1
        except KeyboardInterrupt:
            return 130


if __name__ == "__main__":
    sys.exit(main())
