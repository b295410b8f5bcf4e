import pytest

from tss_ray.data.streaming import ForwardReader


def test_requests_a_little_out_of_order_do_not_start_again_each_time():
    opened = []

    def open_part(part):
        opened.append(part)
        return (range(start, start + 10) for start in range(0, 10_000, 10))

    reader = ForwardReader(open_part)
    order = [start + step for start in range(0, 10_000, 100) for step in (75, 50, 25, 0)]
    assert [reader.get(0, row) for row in order] == order
    assert len(opened) == 4


def test_a_failed_read_does_not_shift_the_next():
    failures = [OSError("a hiccup")]

    def open_part(_part):
        yield "ab"
        if failures:
            raise failures.pop()
        yield "cd"

    reader = ForwardReader(open_part)
    with pytest.raises(OSError, match="hiccup"):
        reader.get(0, 2)
    assert reader.get(0, 2) == "c"
    with pytest.raises(EOFError):
        reader.get(0, 4)
