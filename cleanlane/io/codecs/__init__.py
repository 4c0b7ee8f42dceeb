"""The registry of codecs, each of which reads and writes one data format.

To add a format, add one file to this folder and one line to `CODECS`. Files, HTTP and Kafka all find their formats
here, through `cleanlane.io.formats`.
"""

from cleanlane.io.codecs.base import Codec
from cleanlane.io.codecs.csv import CsvCodec
from cleanlane.io.codecs.json import JsonCodec
from cleanlane.io.codecs.json_lines import JsonLinesCodec
from cleanlane.io.codecs.line_protocol import LineProtocolCodec
from cleanlane.io.codecs.parquet import ParquetCodec
from cleanlane.io.codecs.senml import SenmlCodec
from cleanlane.io.codecs.xlsx import XlsxCodec

# Where several codecs recognise a body, the last one reads it. So CSV, which takes anything, stays first.
CODECS: list[Codec] = [
    CsvCodec(),
    JsonCodec(),
    JsonLinesCodec(),
    ParquetCodec(),
    XlsxCodec(),
    LineProtocolCodec(),
    SenmlCodec(),
]


def codec_for(body: bytes) -> Codec:
    """Return the codec that recognises the content of `body`, or the CSV codec if no other does.

    `body` may be only the start of a file.
    """
    return next(codec for codec in reversed(CODECS) if codec.recognises(body))
