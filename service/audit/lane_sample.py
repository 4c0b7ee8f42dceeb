"""Shows what the `fast` and `thorough` lanes do differently on a stream's latest batches."""

from collections.abc import Sequence
from typing import Any

from service.audit.comparison import Side, TuningComparison
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig
from service.storage.retained import Retained

_MOST_BATCHES = 20
_ENOUGH_ROWS = 5000
_DIFFERENCES_SHOWN = 20


def lanes_on_latest(config: LiveConfig, labels: LiveLabels, stores: Sequence[Retained], name: str) -> dict[str, Any]:
    """Clean a stream's latest retained batches with both lanes, and return a summary of the differences.

    The summary has the number of `rows`, the number of `differing` cells, and under `first` the latest 20 differences.
    In each difference, `present` is the value from `thorough` and `other` is the value from `fast`.
    """
    stream = config.workspace.stream(name)
    if stream.is_untuned:
        return {"rows": 0, "differing": 0, "first": []}
    jobs = []
    rows = 0
    latest = (store.results.result(id) for store in stores for id in reversed(store.ids(name, _MOST_BATCHES)))
    for result in filter(None, latest):
        if len(result.job.table) and result.job.ticket.stream_version == stream.version and rows < _ENOUGH_ROWS:
            jobs.append(result.job)
            rows += len(result.job.table)
    comparison = TuningComparison(Side(stream, "thorough"), Side(stream, "fast"), labels.of(name))
    differences = [one for job in reversed(jobs) for one in comparison.add(job.table, job.messages)]
    return {"rows": rows, "differing": len(differences), "first": differences[-_DIFFERENCES_SHOWN:]}
