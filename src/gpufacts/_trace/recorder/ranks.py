"""How the ranks of a job decide alike without ever waiting for each other."""

import os
import sys
from typing import Any


class Ranks:
    """This process's place in its job.

    A collective would hang if only some ranks called `record`. So the first rank to reach a
    question answers it for all, in the key-value store that torch.distributed already has.
    """

    def __init__(self, recording_name: str) -> None:
        self._store: Any = None
        self._answers: dict[str, str] = {}
        # torchrun may keep its store when it restarts the workers.
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._prefix = f"gpufacts/{restart}/{recording_name}"
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            self.rank: int = distributed.get_rank()
            self.is_alone: bool = distributed.get_world_size() == 1
            # These two backends have no working store.
            if not self.is_alone and distributed.get_backend() not in ("mpi", "fake"):
                self._store = distributed.distributed_c10d._get_default_store()
        else:
            self.rank = _from_launcher("RANK")
            self.is_alone = _from_launcher("WORLD_SIZE") <= 1

    @property
    def can_agree(self) -> bool:
        """Whether `agree` gives every rank the same answer. If not, they keep to fixed steps."""
        return self.is_alone or self._store is not None

    def agree(self, question: str, proposal: str) -> str:
        """Get the first answer that any rank proposed, which may be this one."""
        if self._store is None:
            return self._answers.setdefault(question, proposal)
        # An expected value of "" sets the key only if it is new. The call never waits for a rank.
        answer: bytes = self._store.compare_set(f"{self._prefix}/{question}", "", proposal)
        return answer.decode()


def _from_launcher(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
