"""A script that runs a command, and writes what it used to a file: usage.py FILE COMMAND...

A child's peak memory starts at its parent's size, so the parent must be as small as this.
"""

import json
import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    started = time.monotonic()
    _, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
    figures = {
        "seconds": round(time.monotonic() - started, 3),
        "cpu_seconds": round(used.ru_utime + used.ru_stime, 3),
        "peak_megabytes": round(used.ru_maxrss * 1024 / 1e6),
    }
    Path(sys.argv[1]).write_text(json.dumps(figures))
    sys.exit(os.waitstatus_to_exitcode(status))
