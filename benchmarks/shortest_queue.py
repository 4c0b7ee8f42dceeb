"""`cleanlane`, but each batch joins the shortest queue in place of a draw by p*. All else is the same."""

import os
import random
from dataclasses import replace

from routing.router import Route, Router
from service.cli import main

_route_by_p_star = Router.route


def route_to_shortest(self: Router, stream: str, now: float, rows: int) -> Route | None:
    """Draw as usual, so that the estimates are kept, and then move the job."""
    route = _route_by_p_star(self, stream, now, rows)
    if route is None:
        return None
    self.backlogs[route.worker][route.priority] -= 1
    workers = list(self.assignment.lanes)  # the first runs thorough
    if not os.environ.get("TIES_TO_THOROUGH"):
        random.shuffle(workers)
    worker = min(workers, key=lambda name: sum(self.backlogs[name]))
    self.backlogs[worker][route.priority] += 1
    lane = self.assignment.lanes[worker]
    return replace(route, worker=worker, lane=lane, downgrades=self.downgrades(stream, lane, worker))


if __name__ == "__main__":
    Router.route = route_to_shortest  # type: ignore[method-assign]
    main()
