"""Runs a program under Landlock and seccomp: `python landlock.py rPATH wPATH ... -- PROGRAM`.

Neither needs a privilege or a user namespace, so this works in a pod. It imports little, and
nothing of livesmith, to start in a few milliseconds. The numbers are those of x86_64.
"""

import ctypes
import os
import struct
import sys

FAILED = "landlock: "

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _PRCTL = 444, 445, 446, 157
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _FILTER, _PATH_BENEATH = 22, 38, 2, 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
# How many rights to files each version of Landlock knows. Later ones know at least 16.
_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}
_SCOPE_SOCKETS_AND_SIGNALS = 3  # from version 6

# What Landlock leaves open, in all versions or in early ones. A program that left its process
# group would outlive its deadline.
_DENIED = {
    "socket": 41,
    "truncate": 76,
    "setpgid": 109,
    "setsid": 112,
    "add_key": 248,
    "request_key": 249,
    "keyctl": 250,
    "io_uring_setup": 425,
    "openat2": 437,
}
_FLAGS_ARGUMENT = {2: 1, 257: 2}  # of open and openat
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _NO_SUCH_CALL, _X86_64, _X32 = 0x7FFF0000, 0x50000 | 38, 0xC000003E, 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


def _call(number: int, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = _libc.syscall(ctypes.c_long(number), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def abi_version() -> int:
    """Raises OSError where the kernel has no Landlock."""
    return _call(_CREATE_RULESET, 0, 0, 1)


def _restrict_files(grants: list[str]) -> None:
    version = abi_version()
    known = (1 << _RIGHTS.get(version, 16)) - 1
    attributes = struct.pack("QQQ", known, 0, _SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    for grant in grants:
        path = os.open(grant[1:], os.O_PATH)
        rights = known & ~_MAKE_DEVICES if grant[0] == "w" else _EXECUTE | _READ_FILE | _READ_DIR
        if not os.path.isdir(path):  # noqa: PTH112
            rights &= _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, path), 0)
        os.close(path)
    _call(_RESTRICT_SELF, ruleset, 0)


def _restrict_calls() -> None:
    refuse, allow = (_RETURN, 0, 0, _NO_SUCH_CALL), (_RETURN, 0, 0, _ALLOW)
    rows = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _X86_64), refuse]
    rows += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), refuse]
    for number in _DENIED.values():
        rows += [(_IF_EQUAL, 0, 1, number), refuse]
    # Before version 3, opening for reading with O_TRUNC would empty a file that is read-only.
    for number, argument in _FLAGS_ARGUMENT.items():
        rows += [(_IF_EQUAL, 0, 5, number), (_LOAD, 0, 0, 16 + 8 * argument)]
        rows += [(_AND, 0, 0, os.O_ACCMODE | os.O_TRUNC), (_IF_EQUAL, 0, 1, os.O_TRUNC)]
        rows += [refuse, allow]
    rows.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows))
    _call(_PRCTL, _SET_SECCOMP, _FILTER, struct.pack("HP", len(rows), ctypes.addressof(code)), 0, 0)


def main(arguments: list[str]) -> None:
    end = arguments.index("--")
    try:
        _call(_PRCTL, _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _restrict_files(arguments[:end])
        _restrict_calls()
        for ignored_by_python in (13, 25):  # SIGPIPE and SIGXFSZ
            _libc.signal(ignored_by_python, None)
        os.execv(arguments[end + 1], arguments[end + 1 :])
    except OSError as error:
        sys.exit(f"{FAILED}{error}")


if __name__ == "__main__":
    main(sys.argv[1:])
