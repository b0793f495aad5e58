"""This process's role among several machines, as TF_CONFIG gives it."""

import json
import os
from typing import NamedTuple

from yolo_rs.errors import UserError


class Role(NamedTuple):
    rank: int = 0
    workers: int = 1

    @property
    def is_chief(self) -> bool:
        """Only the chief reads and writes the run folder."""
        return self.rank == 0


def role() -> Role:
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        return Role()
    try:
        described = json.loads(text)
        cluster, task = described["cluster"], described["task"]
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(cluster.get(job, ())))]
        return Role(tasks.index((task["type"], int(task["index"]))), len(tasks))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(
            'TF_CONFIG does not name this process among the workers: write {"cluster": {"worker": '
            '["HOST0:PORT", "HOST1:PORT"]}, "task": {"type": "worker", "index": 0}}, or unset it.'
        ) from None
