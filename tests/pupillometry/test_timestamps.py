from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from irisrcnn import IrisError
from irisrcnn.pupillometry.timestamps import FrameClock


def read_timestamps(path):
    return FrameClock(path).timestamps


@pytest.mark.parametrize(
    "text",
    [
        "100\n100.5\n101\n",
        "\ufeffTime\r\n100\r\n100,5\r\n101\r\n\r\n",
        "frame;Time (ms)\n0;100000\n1;100500,0\n2;101000\n",
        "# timestamps [seconds],pts\n100.0, 0\n100.5, 1\n101.0, 2\n",
        'id,"timestamp [ns]"\na,100000000000\na,100500000000\na,101000000000\n',
        "frame\ttime_us\n0\t1e8\n1\t1.005e8\n2\t1.01e8",
        "100,0\n100,5\n101,0\n",
        "Times of take 2\n\ntime\n100\n100.5\n101\n",
        "sep=;\nStart time;12:00\n;;\nframe;time\n0;100\n1;100,5\n2;101\n;\n",
        "time,,\n100,,\n100.5,,\n101,,\n,,\n",
        "frame,ExposureTime,TimeStampMs\n0,5,100000\n1,5,100500\n2,5,101000\n",
        "Time (mS)\n100000\n100500\n101000\n",
        "TimeInMilliSeconds\n100000\n100500\n101000\n",
        "frame,time\n,[ms]\n0,100000\n1,100500\n2,101000\n",
        "# timecode format v2\n100000.000\n100500.000\n101000.000\n",
        'frame,time_ms\n0,"100,000"\n1,"100,500"\n2,"101,000"\n',
        "time\n00:01:40.000\n00:01:40.500\n00:01:41.000\n",
        "t;x\n01:40,0;1\n01:40,5;1\n01:41,0;1\n",
        "n,Timestamp\n0,1970-01-01 00:01:40\n1,1970-01-01T01:01:40.5+01:00\n2,1970-01-01T00:01:41Z",
    ],
)
def test_tables_as_they_are_saved(tmp_path, text):
    (path := tmp_path / "times.csv").write_bytes(text.encode())
    assert read_timestamps(path).tolist() == [100, 100.5, 101]


@example((",", ""), ("ms", 1e3, 3), 0, 1000, "")
@given(
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")]),
    st.sampled_from([("s", 1, 3), ("s", 1, 6), ("ms", 1e3, 0), ("ms", 1e3, 3), ("us", 1e6, 0)]),
    st.sampled_from([0, 0.9, 100, 999.9, 86400]),
    st.sampled_from([2, 25, 200, 1000]),
    st.sampled_from(["", ",", ";", "\t"]),
)
def test_any_locales_numbers_give_the_same_times(marks, unit, start, rate, delimiter):
    (name, per_second, digits), times = unit, start + np.arange(12) / rate
    local = str.maketrans(dict(zip(".,", marks, strict=True)))
    cells = [f"time_{name}", *(f"{t * per_second:,.{digits}f}".translate(local) for t in times)]
    lines = [f'x{delimiter}"{cell}"' if delimiter else cell for cell in cells]
    with TemporaryDirectory() as directory:
        path = Path(directory, "locale.csv")
        path.write_text("\n".join(lines), encoding="utf-8")
        assert read_timestamps(path) == pytest.approx(times, abs=1e-6, rel=0)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "one column"),
        (b"0,0.0\n1,0.1\n", "one column"),
        (b"start_time,end_time\n0,1\n", "one column"),
        (b"time\n0\n0.2\n0.1\n", "frame 2"),
        (b"frame,time\n0,0\n1\n", "frame 1 has ''"),
        (b"frame,time\n0,#N/A\n1,0.1\n", "frame 0 has '#N/A'"),
        (b"0,0\n1,33\n2,67\n", "one column"),
        (b"frame,x\n0,10\n0,20\n", "one column"),
        (b"time\n0\n0.1\nn/a\n", "frame 2 has 'n/a'"),
        (b"time\n00:00:01:00\n00:00:01:01\n", "counts frames"),
        (b"time_ns\n1.7E+18\n1.7E+18\n", "rounded"),
        (b"time\n#N/A\n0.1\n0.2\n", "frame 0 has '#N/A'"),
        (b"time\n0\ninf\n0.2\n", "frame 1 has 'inf'"),
        (b"0\n33\n67\n", "time_ms"),
        (b"time\n46027.5000000000\n46027.5000001929\n46027.5000003858\n", "time_days"),
        (np.r_[np.arange(30), np.arange(30)] / 50, "frame 30"),
        ("time\n0\n".encode("utf-16"), "UTF-8"),
        (np.array([0, np.nan]), "frame 1"),
        (np.zeros((3, 2)), "a number per frame"),
        (np.array([print]), "not a NumPy file"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, content, reason):
    if isinstance(content, bytes):
        (path := tmp_path / "times.csv").write_bytes(content)
    else:
        np.save(path := tmp_path / "times.npy", content)
    with pytest.raises(IrisError, match=reason):
        read_timestamps(path)


@pytest.mark.parametrize(("name", "seconds"), [("time (h)", 3600), ("Time [days]", 86400)])
def test_large_units_are_converted(tmp_path, name, seconds):
    expected = 7200 + np.arange(9) / 60
    np.savetxt(tmp_path / "times.csv", expected / seconds, header=name, comments="")
    assert read_timestamps(tmp_path / "times.csv") == pytest.approx(expected, abs=1e-6)


def test_nanoseconds_are_read_from_neon_and_numpy_files(tmp_path):
    nanoseconds = 1_700_000_000 * 10**9 + 5_000_000 * np.arange(9)
    nanoseconds.astype("<i8").tofile(tmp_path / "eye.time")
    np.save(tmp_path / "eye.npy", nanoseconds)
    for source in (tmp_path / "eye.time", tmp_path / "eye.npy", nanoseconds):
        assert read_timestamps(source) - 1.7e9 == pytest.approx(np.arange(9) / 200, abs=1e-6)


@given(st.integers(0, 39), st.sampled_from([-8000, -0.05, -1 / 64, 1 / 64, 0.05, 500]))
def test_one_invalid_timestamp_is_repaired_and_counted(index, error):
    expected = 8000 + np.arange(40) / 64
    times = expected.copy()
    times[index] += error
    clock = FrameClock(times)
    is_ordered = (np.diff(times) > 0).all()
    assert clock.repaired_count == (0 if is_ordered else 1)
    assert clock.timestamps == pytest.approx(times if is_ordered else expected, abs=1e-9, rel=0)
