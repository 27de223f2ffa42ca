import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ganblot_fast.data.tables import read_csv, read_numbered_rows, write_csv
from ganblot_fast.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_numbered_rows(tmp_path / "t.csv", ("file", "source"))

    return read


@pytest.mark.parametrize(
    "text",
    [
        'file,source\na,"gel, 1"\n',
        'file,source\na,"gel, 1",, \n,,,\n',
        "File;Source;;\r\na;gel, 1;;\r\n",
        '"file";"source"\n"a";"gel, 1"\n',
        "file\tsource\ra\tgel, 1\t\r",
    ],
)
def test_empty_cells_and_quotes_change_nothing(read, text):
    assert read(text) == {2: {"file": "a", "source": "gel, 1"}}


def test_a_row_has_the_number_of_its_first_line(read):
    rows = read('Blots\n\n,file,source\n0,a,"two\nlines"\n\n1,b\n')
    assert rows == {
        4: {"": "0", "file": "a", "source": "two\nlines"},
        7: {"": "1", "file": "b", "source": ""},
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,source\na,gel, 1\n", "line 2: has more cells than the header: '1'"),
        ("file;source;\na;gel;\nb;gel;2\n", "line 3: has more cells than the header: '2'"),
        ('file,source\na,"gel\nb,gel\n', "line 2: .* check its quotes"),
        ('file,source\na,"gel\nb,"gel, 2"\n', "line 2: .* check its quotes"),
        ("Blots\nfile,source,note,Note\n", "line 2: names the column 'note' twice"),
        ("file,origin\na,gel\n", "no header row has the columns file, source"),
    ],
)
def test_no_cell_is_dropped_in_silence(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_text_never_becomes_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", [{"a": "=1+1", "b": -3, "c": "'é"}])
    assert (tmp_path / "t.csv").read_text("utf-8").splitlines()[1] == "'=1+1,-3,''é"
    assert read_csv(tmp_path / "t.csv") == [{"a": "=1+1", "b": "-3", "c": "'é"}]


CELLS = st.text("aé=-'\",;\t\n ", max_size=6).map(str.strip)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.fixed_dictionaries({"file": CELLS.filter(bool), "note": CELLS}), min_size=1))
def test_what_is_written_is_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_csv(path, rows)
    assert read_csv(path, ("file",)) == rows
