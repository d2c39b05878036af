"""Child processes that cannot outlive their parent."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def child(*arguments: str, env: dict[str, str] | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    """Run Python with pipes to it. It must end when its standard input closes, which covers a parent that is killed.

    It is in a session of its own, so that Ctrl-C reaches the parent alone.
    """
    command = [sys.executable, "-P", *arguments]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, env=env)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        for pipe in (process.stdin, process.stdout):
            with contextlib.suppress(BrokenPipeError):
                assert pipe
                pipe.close()
