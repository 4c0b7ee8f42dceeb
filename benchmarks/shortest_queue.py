"""A variant of the `cleanlane` command that sends each batch to the worker with the shortest queue.

It is a rival policy for the benchmarks. The real router draws each worker at random, by the planned probabilities p*.
Everything else is the same.
"""

from dataclasses import replace

from routing.router import Route, Router
from service.cli import main

_route_by_p_star = Router.route


def route_to_shortest(self: Router, stream: str, now: float, rows: int) -> Route | None:
    """Return a route to the worker with the fewest jobs, in place of `Router.route`, or None if that gives none.

    The usual draw is made first, so that the router keeps its estimates, and the job is then moved. A tie goes to the
    `thorough` worker.
    """
    route = _route_by_p_star(self, stream, now, rows)
    if route is None:
        return None
    self.backlogs[route.worker][route.priority] -= 1
    workers = list(self.assignment.lanes)  # the first worker runs `thorough`
    worker = min(workers, key=lambda name: sum(self.backlogs[name]))
    self.backlogs[worker][route.priority] += 1
    lane = self.assignment.lanes[worker]
    return replace(route, worker=worker, lane=lane, downgrades=self.downgrades(stream, lane, worker))


if __name__ == "__main__":
    Router.route = route_to_shortest  # type: ignore[method-assign]
    main()
