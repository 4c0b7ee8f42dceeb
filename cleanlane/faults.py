"""The fixed words for what is wrong with a value, and for how far it can be trusted."""

from enum import IntEnum


class Flag(IntEnum):
    """What a value that comes out is. The numbers are stored, so they never change."""

    GOOD = 0  # as it came, and nothing speaks against it
    UNCHECKED = 1  # as it came: discarded, a new column, a sensor that is still being learned, or late in a fault
    SUSPECT = 2  # as it came, but doubted
    REPAIRED = 3  # an estimate
    BAD = 4  # faulty, with no credible estimate
    MISSING = 5  # nothing came, and nothing was filled


class Fault(IntEnum):
    """What is wrong with a value. The numbers are stored, so they never change."""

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
QARTOD_CODES = (1, 2, 3, 3, 4, 9)  # in the order of `Flag`
