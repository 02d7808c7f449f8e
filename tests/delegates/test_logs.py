import tempfile
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from delegates import logs

pieces = st.lists(st.sampled_from([b"\n", b"a", b"abcde", b"\r", "\u2028".encode()])).map(b"".join)


@given(st.lists(pieces))
def test_a_follower_gives_each_whole_short_line_once_however_it_is_written(writes):
    with (
        mock.patch.object(logs, "LONGEST_LINE", 12),
        tempfile.TemporaryDirectory() as folder,
        open(f"{folder}/log", "wb", buffering=0) as writer,
        open(f"{folder}/log", "rb") as reader,
    ):
        follower, seen = logs.Follower(reader), []
        for piece in writes:
            writer.write(piece)
            seen += follower
    assert seen == [line + b"\n" for line in b"".join(writes).split(b"\n")[:-1] if len(line) < 12]


def test_a_long_log_is_cut_to_its_end(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(b"x" * (3 * logs.KEPT) + b"\nthe end\n")
    assert [len(line) for line in logs.lines(log)] == [1000, 8]
    logs.trim(log)
    assert log.stat().st_size == logs.KEPT
    assert logs.tail(log, 8) == "the end"
