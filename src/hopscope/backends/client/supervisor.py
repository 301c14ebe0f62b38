"""Run a server, and end its process group when it exits, at SIGTERM, or when the parent process is gone.

    python -I supervisor.py PARENT_PID COMMAND...

This is a script that imports only the standard library. It must be the leader of its own process group. A parent that
gets SIGKILL runs no cleanup, and `PR_SET_PDEATHSIG` would not reach the server's workers.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

SHUTDOWN_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.1


def supervise_server(parent_pid: int, command: list[str]) -> None:
    """Run `command` while the process `parent_pid` is this one's parent, and then kill the whole process group."""
    stop_requested = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    try:
        server = subprocess.Popen(command)
        while not stop_requested.is_set() and os.getppid() == parent_pid:
            with suppress(subprocess.TimeoutExpired):
                print(f"exit status {server.wait(_POLL_INTERVAL_SECONDS)}", flush=True)
                return
        os.killpg(0, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            server.wait(SHUTDOWN_TIMEOUT_SECONDS)
    except OSError as error:
        print(error, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    supervise_server(int(sys.argv[1]), sys.argv[2:])
