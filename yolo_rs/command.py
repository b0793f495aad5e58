"""What all commands share: --help, flags, and how they end on a mistake."""

import contextlib
import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from yolo_rs import files, options
from yolo_rs.errors import UserError


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """A command that is asked to stop then cleans up after itself."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def run(
    usage: str | None,
    flags: type,
    act: Callable[[dict[str, Any], list[str]], int | None],
    arguments: Sequence[str] | None,
    positional: bool = False,
) -> int:
    """Calls `act` with the given flags and the other arguments. Returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8 in any locale, as files are.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    if {"-h", "--help", "--helpfull"} & {*arguments}:
        print(f"{usage}\nFlags:\n{options.describe(flags)}")
        return 0
    try:
        given, others = options.parse(flags, arguments)
        if others and not positional:
            raise UserError(f"Unexpected argument {others[0]}: write flags as --name=value.")
        with _sigterm_as_ctrl_c():
            return act(given, others) or 0
    except UserError as error:
        message = str(error)
    except BrokenPipeError:  # As when the output goes through `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message = f"{error.filename or 'A file'} cannot be used: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = (
                "The disk is full, and nothing stored is spoilt: make room and run this again."
            )
    except KeyboardInterrupt:
        return 130
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return 2


def output_folder(flag: str, value: str) -> Path | None:
    """The folder that a flag names, if it names one."""
    if not value:
        return None
    folder = Path(value).expanduser()
    files.require_writable(folder, flag)
    return folder
