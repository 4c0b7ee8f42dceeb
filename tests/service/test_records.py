"""Test that the Kafka record batches which cleanlane encodes are byte for byte those that kafka-python would make."""

from hypothesis import given
from hypothesis import strategies as st
from kafka.record.memory_records import MemoryRecordsBuilder

from service.broker.internals import filled_builder
from service.broker.records import decode_body, encode_body, encode_header
from service.jobs.replies import Record

bytes_or_null = st.none() | st.binary(max_size=300)
headers = st.lists(st.tuples(st.text(max_size=5), st.binary(max_size=200)), max_size=3)


@given(st.lists(st.tuples(st.integers(1, 2**45), bytes_or_null, bytes_or_null, headers), min_size=1))
def test_a_batch_is_the_same_byte_for_byte_and_its_records_can_be_read_again(messages):
    theirs = MemoryRecordsBuilder(2, 0, 2**24)
    records = []
    for timestamp, key, value, pairs in messages:
        theirs.append(timestamp, key, value, pairs)
        records.append(Record("topic", 0, timestamp, encode_body(key, value, [encode_header(*pair) for pair in pairs])))
        assert decode_body(records[-1].body) == (key, value, pairs)
    ours = filled_builder(records, 0)
    ours.close()
    theirs.close()
    assert ours.buffer() == theirs.buffer()
    assert ours.next_offset() == len(messages)
