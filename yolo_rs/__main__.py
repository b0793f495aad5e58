"""yolo-rs COMMAND [flags], which is the same as python -m yolo_rs.COMMAND [flags]

  train      train a preset, then score and export it
  evaluate   score a model, or another tool's detections
  detect     find objects in images
  export     write a SavedModel for TF Serving
  check      show what is in a data set, and what had to be repaired
  anchors    cluster a data set's boxes into anchors
  describe   list the presets, or show one's layers
  convert    make a run of a trained Darknet .weights file

Each has its own --help.
"""

import importlib
import sys

import yolo_rs
from yolo_rs.errors import suggest

COMMANDS = ("train", "evaluate", "detect", "export", "check", "anchors", "describe", "convert")


def main() -> int:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in COMMANDS:
        return importlib.import_module(f"yolo_rs.{name}").main(arguments)
    if name in ("-h", "--help", "--version"):
        print(yolo_rs.__version__ if name == "--version" else __doc__)
        return 0
    hint = suggest(name, COMMANDS) or f" The commands are {', '.join(COMMANDS)}."
    print(f"error: Unknown command {name}.{hint}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
