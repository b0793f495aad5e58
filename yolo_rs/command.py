"""What all commands share: --help, flags, and how they end on a mistake."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from yolo_rs import options
from yolo_rs.errors import UserError


def run(
    usage: str | None,
    flags: type,
    act: Callable[[dict[str, Any], list[str]], int | None],
    arguments: Sequence[str] | None,
    positional: bool = False,
) -> int:
    """Calls `act` with the given flags and the other arguments. Returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"-h", "--help", "--helpfull"} & {*arguments}:
        print(f"{usage}\nFlags:\n{options.describe(flags)}")
        return 0
    try:
        given, others = options.parse(flags, arguments)
        if others and not positional:
            raise UserError(f"Unexpected argument {others[0]}: write flags as --name=value.")
        return act(given, others) or 0
    except UserError as error:
        message = str(error)
    except BrokenPipeError:  # As when the output goes through `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message = f"{error.filename or 'A file'} cannot be used: {error.strerror or error}."
    except KeyboardInterrupt:
        return 130
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return 2


def output_folder(flag: str, value: str) -> Path | None:
    """The folder that a flag names. It is checked before the work, and made after it."""
    if not value:
        return None
    folder = Path(value).expanduser()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(f"--{flag} cannot be written, as {existing} is a file or is read-only.")
    return folder
