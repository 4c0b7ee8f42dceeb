"""Test that results are published in the order of their Kafka partition, in whatever order the workers finish them."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from service.jobs.replies import Record, Reply
from service.sinks.delivery import Finished
from service.sinks.resequencer import Place, Resequencer


def finish(resequencer, token, sources):
    done = SimpleNamespace(ticket=SimpleNamespace(attempt=token))
    records = [Record("out", 0, None, source.encode()) for source in sources]
    resequencer.settle(Finished(done, Reply(done, records, range(len(records)))))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5)), min_size=1), st.randoms())
def test_each_partition_comes_out_whole_and_in_order_and_no_offset_is_ahead_of_its_output(messages, random):
    resequencer = Resequencer(dict.fromkeys(range(3), ""))
    offsets = [0, 0, 0]
    jobs = {}
    for partition, job in messages:
        place = resequencer.line_up(partition, Place(offsets[partition], 1))
        jobs.setdefault(str(job), {})[f"{partition}:{place.offset}"] = place
        offsets[partition] += 1
    for token, places in jobs.items():
        resequencer.expect(token, list(places.values()))

    out = [[], [], []]
    reported = []
    for token in random.sample(sorted(jobs), len(jobs)):
        finish(resequencer, token, jobs[token])
        release = resequencer.release()
        for message in release.messages:
            partition, offset = map(int, message.body.split(b":"))
            out[partition].append(offset)
        assert all(offset == len(out[partition]) for partition, (offset, _) in release.offsets.items())
        reported += [done.ticket.attempt for done in release.jobs]
    assert out == [list(range(count)) for count in offsets]
    assert sorted(reported) == sorted(jobs)
    assert not resequencer.is_moving


def test_a_checkpoint_is_committed_only_after_all_that_came_before_it():
    resequencer = Resequencer({0: "old"})
    first, second = (resequencer.line_up(0, Place(offset, 1)) for offset in (0, 1))
    resequencer.line_up(0, Place(1, 0, messages=[], checkpoint="new"))
    first.messages = []
    assert resequencer.release().offsets == {0: (1, "old")}
    second.messages = []
    assert resequencer.release().offsets == {0: (2, "new")}


def test_without_order_a_result_leaves_at_once_but_its_offset_waits():
    resequencer = Resequencer({0: ""}, is_ordered=False)
    for offset, token in enumerate("ab"):
        resequencer.expect(token, [resequencer.line_up(0, Place(offset, 1))])
    finish(resequencer, "b", ["second"])
    release = resequencer.release()
    assert ([message.body for message in release.messages], release.offsets) == ([b"second"], {})
    finish(resequencer, "a", ["first"])
    release = resequencer.release()
    assert ([message.body for message in release.messages], release.offsets) == ([b"first"], {0: (2, "")})
