"""Builds and parses the names of streams and of tunings.

An input that carries several kinds of device has a stream for each kind. The first stream has the input's name, such as
`plant`. A further stream has a name such as `plant~meter`.
"""

KIND_MARK = "~"
NAME = rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,99}}(?:{KIND_MARK}[A-Za-z0-9_-]{{1,40}})?"
STATE_NAME = f"^{NAME}-[0-9a-f]+$"
_UNTUNED = "-0"  # a real tuning's name ends in ten digits


def input_of(stream: str) -> str:
    """Return the name of the input whose topics and HTTP route bring this stream's readings.

    That name is the part of the stream's name before any `~`.

    >>> input_of("plant~meter"), input_of("plant")
    ('plant', 'plant')
    """
    return stream.partition(KIND_MARK)[0]


def stream_of(tuning: str) -> str:
    """Return the name of the stream that a tuning or a refit belongs to, given the tuning's name.

    A tuning's name is the stream's name, a hyphen and some hexadecimal digits.
    """
    return tuning.rpartition("-")[0]


def no_tuning(input: str) -> str:
    """Return the placeholder that serves as a tuning's name for an input that has not been tuned yet."""
    return input + _UNTUNED


def is_no_tuning(tuning: str | None) -> bool:
    """Return whether a tuning's name is the placeholder that `no_tuning` gives to an input that is not tuned."""
    return tuning is not None and tuning.endswith(_UNTUNED)
