"""Test the socket that carries jobs and replies between a worker process and its parent."""

import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.workers.link import Link


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 1, 5000, 3_000_000])), max_size=6))
def test_frames_of_any_size_come_whole_and_in_order_though_nobody_reads_while_they_are_sent(sizes):
    sender, receiver = map(Link, socket.socketpair())
    sent = [(priority, bytes([number]) * size) for number, (priority, size) in enumerate(sizes)]
    for priority, frame in sent:
        sender.send(frame, priority)
    received = []
    while receiver.wait(0):
        received += receiver.receive()
        sender.flush()
    assert received == sent
    assert not (sender.has_unsent or receiver.is_within_a_frame)
    sender.close()
    with pytest.raises(EOFError):
        receiver.receive()
    receiver.close()
