"""The entry point of the low-priority process that runs one learning task.

The process's arguments are a workspace, a data folder and the task as JSON. The process prints its answer as JSON.
"""

import json
import os
import sys
from pathlib import Path

from cleanlane.errors import CleanlaneError
from cleanlane.processes import belong_to_parent
from service.learning.tasks import READINGS_TO_LEARN_FROM, Answer, Task


def run(workspace: Path, data: Path, task: Task) -> Answer:
    """Run one background tuning task on the readings that the data folder still keeps, and return the task's answer.

    The workspace is changed in one step at the very end, so a kill before that changes nothing. A `CleanlaneError` is
    not raised. Its message is returned in the answer's `question`, the field for a problem that the user must solve.
    """
    from cleanlane.workspace.folder import open_workspace
    from service.learning.first_tuning import tune_a_new_kind
    from service.learning.retuning import tune_again
    from service.storage.retained import retained_in

    try:
        opened, stores = open_workspace(workspace), retained_in(data)
        return (
            tune_a_new_kind(opened, stores, task.stream) if task.is_of_new_kinds else tune_again(opened, stores, task)
        )
    except CleanlaneError as error:
        return Answer(wanted=READINGS_TO_LEARN_FROM, question=f"{task.stream} cannot be tuned: {error}")


if __name__ == "__main__":
    belong_to_parent()
    os.nice(19)
    print(json.dumps(vars(run(Path(sys.argv[1]), Path(sys.argv[2]), Task(**json.loads(sys.argv[3]))))))
