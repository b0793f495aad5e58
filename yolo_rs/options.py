"""Turns a dataclass into absl flags, and arguments back into that dataclass."""

import dataclasses
import math
import os
import textwrap
import typing
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from absl import flags

from yolo_rs.errors import UserError, suggest

# The type of a flag that may be given many times. Given once, it is plain text.
Several = str | tuple[str, ...]
# The type of a number that can also be left to the command to find.
NumberOrAuto = float | Literal["auto"] | None


def each(value: Any) -> tuple[str, ...]:
    """The values of such a flag, or of its keyword in Python."""
    values = value if isinstance(value, list | tuple) else [value] if value else []
    return tuple(map(os.fspath, values))


def one_or_several(value: Any) -> Several:
    return values if len(values := each(value)) > 1 else "".join(values)


def option(
    default: Any,
    text: str,
    low: float | None = None,
    high: float | None = None,
    choices: Iterable[str] = (),
) -> Any:
    """A dataclass field with its help text, and its inclusive bounds or its choices."""
    return dataclasses.field(
        default=default, metadata={"help": text, "low": low, "high": high, "choices": choices}
    )


def flags_of(cls: Any) -> list[dataclasses.Field[Any]]:
    """The fields that `option` made."""
    return [field for field in dataclasses.fields(cls) if field.metadata]


def _kind(field: dataclasses.Field[Any]) -> Any:
    """The field's type, less any `| None`."""
    parts = typing.get_args(field.type)
    return parts[0] if type(None) in parts else field.type


def _choices(field: dataclasses.Field[Any]) -> tuple[str, ...]:
    return (
        typing.get_args(field.type)
        if typing.get_origin(field.type) is Literal
        else (*field.metadata["choices"],)
    )


def _number_or_auto(text: str) -> float | str:
    """Other text is left for `Checked` to refuse."""
    try:
        return float(text)
    except ValueError:
        return text.strip().lower()


def _define(cls: Any) -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    definers: dict[Any, Any] = {
        bool: flags.DEFINE_bool,
        int: flags.DEFINE_integer,
        float: flags.DEFINE_float,
        tuple[str, ...]: flags.DEFINE_list,
        Several: flags.DEFINE_multi_string,
    }
    for field in flags_of(cls):
        kind = str if field.type == NumberOrAuto else _kind(field)
        define = definers.get(kind, flags.DEFINE_string)
        define(field.name, None, field.metadata["help"], flag_values=values, module_name=__name__)
    return values


def parse(cls: type, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The fields of `cls` that `arguments` set, and the positional arguments."""
    values = _define(cls)
    try:
        positional = values(["yolo_rs", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggest(error.flagname, values, "--")
        raise UserError(f"Unknown flag --{error.flagname}.{hint} --help lists the flags.") from None
    except flags.Error as error:
        raise UserError(f"Bad {error}. --help says what each flag takes.") from None
    many = {field.name for field in flags_of(cls) if field.type == Several}
    for name in values:
        if values[name].present > 1 and name not in many:
            several = ", with commas between its values" * isinstance(values[name].value, list)
            raise UserError(f"--{name} is given more than once: give it once{several}.")
    given = {name: values[name].value for name in values if values[name].present}
    given |= {name: one_or_several(given[name]) for name in many & given.keys()}
    mixed = {field.name for field in flags_of(cls) if field.type == NumberOrAuto}
    given |= {name: _number_or_auto(str(given[name])) for name in mixed & given.keys()}
    return {k: tuple(v) if isinstance(v, list) else v for k, v in given.items()}, positional


@dataclasses.dataclass(frozen=True)
class Checked:
    """A dataclass that holds each field to its type, choices and bounds."""

    def __post_init__(self) -> None:
        for field in flags_of(self):
            value, kind = getattr(self, field.name), _kind(field)
            low, high = field.metadata["low"], field.metadata["high"]
            may_be_auto = field.type == NumberOrAuto
            if (value is None and field.default is None) or (may_be_auto and value == "auto"):
                continue
            if _choices(field) and value not in _choices(field):
                wanted = "one of " + ", ".join(_choices(field))
            elif kind is int and not isinstance(value, int):
                wanted = "a whole number"
            elif kind is float and not (isinstance(value, int | float) and math.isfinite(value)):
                wanted = "a finite number" + ", or auto" * may_be_auto
            elif (low is not None and value < low) or (high is not None and value > high):
                wanted = f"at least {low}" if high is None else f"from {low} to {high}"
            else:
                continue
            raise UserError(f"--{field.name}={value} is not allowed: it must be {wanted}.")


def as_flag(name: str, value: Any) -> str:
    """The argument that sets `name` to `value`."""
    if isinstance(value, tuple):
        # absl reads a list as one CSV row.
        value = ",".join(f'"{item}"' if "," in item else item for item in value)
    return f"--{name}={str(value).lower() if isinstance(value, bool) else value}"


def describe(cls: Any) -> str:
    """Help text for the flags of `cls`."""
    lines = []
    for field in flags_of(cls):
        shown = field.default not in (None, "", ()) or field.default == 0
        lines.append("  " + (as_flag(field.name, field.default) if shown else f"--{field.name}"))
        choices = f" One of: {', '.join(_choices(field))}." if _choices(field) else ""
        lines += [" " * 6 + line for line in textwrap.wrap(field.metadata["help"] + choices, 90)]
    return "\n".join(lines)
