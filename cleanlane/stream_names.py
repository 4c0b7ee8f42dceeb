"""What the names of streams and of tunings say.

An input that carries several kinds of device has a stream for each. The first has the input's name, such as `plant`,
and a further one has a name such as `plant~meter`.
"""

KIND_MARK = "~"
NAME = rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,99}}(?:{KIND_MARK}[A-Za-z0-9_-]{{1,40}})?"
STATE_NAME = f"^{NAME}-[0-9a-f]+$"
_UNTUNED = "-0"  # a real tuning's name ends in ten digits


def input_of(stream: str) -> str:
    """Return the name of the stream whose topics and route bring this stream's readings.

    >>> input_of("plant~meter"), input_of("plant")
    ('plant', 'plant')
    """
    return stream.partition(KIND_MARK)[0]


def stream_of(tuning: str) -> str:
    """Return the name of the stream that a tuning or a refit of this name belongs to."""
    return tuning.rpartition("-")[0]


def no_tuning(input: str) -> str:
    """Return what stands for the tuning of an input's readings while they have none."""
    return input + _UNTUNED


def is_no_tuning(tuning: str | None) -> bool:
    """Return whether this is a name that `no_tuning` gives."""
    return tuning is not None and tuning.endswith(_UNTUNED)
