"""The date of each scene. Scenes of different dates are different observations."""

import datetime
import os
import re

from yolo_rs.survey.plan import Scene

_DAY = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_.:/]?)(0[1-9]|1[012])\2(0[1-9]|[12]\d|3[01])(?:\d{6})?(?!\d)"
)
_YEAR = re.compile(r"(?<![\dxy])(?:19[3-9]|20\d)\d(?!\d)")


def _day(text: str) -> str:
    return "{0}-{2}-{3}".format(*match.groups()) if (match := _DAY.search(text)) else ""


def of_scenes(scenes: list[Scene]) -> list[str]:
    """From a scene's metadata, or else its name, or else its nearest folder that has one.

    A year alone might be a tile's number, so it counts only if every scene has one.
    """
    now, days, years = datetime.date.today().year, [], []
    for scene in scenes:
        path = scene.name if "://" in scene.name else scene.path
        parts = path.replace(os.sep, "/").split("/")[::-1]
        days.append(next(filter(None, map(_day, [scene.date, *parts])), ""))
        own = ([y for y in _YEAR.findall(part) if int(y) <= now] for part in parts)
        years.append(next((found[0] for found in own if len(found) == 1), ""))
    dates = [day or year for day, year in zip(days, years, strict=True)]
    if not all(dates):
        return days
    # A day in a folder that all share, such as that of a download, says less than their own years.
    return years if len({*days}) == 1 and all(years) and len({*years}) > 1 else dates
