"""The fixed vocabulary for what is wrong with a value (`Fault`), and how far it can be trusted (`Flag`)."""

from enum import IntEnum


class Flag(IntEnum):
    """The quality flag of a cleaned value, which says how far the value can be trusted.

    The members' numbers are stored, so they must never change.
    """

    GOOD = 0  # The value is as it came, and nothing speaks against it.
    # The value is as it came, and was not judged: its batch was discarded, its column is new, its sensor is still being
    # learned, or it came late during a fault.
    UNCHECKED = 1
    SUSPECT = 2  # The value is as it came, but is doubted.
    REPAIRED = 3  # The value is an estimate.
    BAD = 4  # The value is faulty, and there is no credible estimate.
    MISSING = 5  # No value came, and none was filled in.


class Fault(IntEnum):
    """The kind of fault that a value has, such as a spike or a frozen sensor.

    The members' numbers are stored, so they must never change.
    """

    NONE = 0
    MISSING = 1
    FROZEN = 2
    DEAD = 3
    OUT_OF_RANGE = 4
    OFFSET = 5
    GAIN = 6
    DRIFT = 7
    NOISY = 8
    INTERMITTENT = 9
    OUT_OF_STEP = 10
    PROBE = 11
    SPIKE = 12
    TOO_FAST = 13
    UNREADABLE = 14
    TEXT = 15
    DUPLICATE = 16
    CHECK = 17
    ATTENUATED = 18
    OTHER = 19
    CENSORED = 20
    SOURCE = 21
    LABELLED = 22
    MAINTENANCE = 23
    UNIT = 24
    TIME = 25
    UNLIKE_PEERS = 26


FLAG_WORDS = tuple(flag.name.lower() for flag in Flag)
FAULT_WORDS = tuple(fault.name.lower() for fault in Fault)
QARTOD_CODES = (1, 2, 3, 3, 4, 9)  # QARTOD's code for each member of `Flag`, in order
