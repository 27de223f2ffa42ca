import pytest
from PIL import Image

from ganblot_fast.errors import InputError
from ganblot_fast.evaluation.detection.score_files import Judgement, Scale, read_judgements

FILES = ["one/a.png", "=b.1.png", "=b.png", "one/c.png", "two/c.png"]


@pytest.fixture
def read(tmp_path):
    def read(text, **scale):
        (tmp_path / "scores.csv").write_bytes(text.encode())
        return read_judgements(tmp_path / "scores.csv", FILES, Scale(**scale))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file,score\none/a.png,0.75\n=b.1.png,0.25\n",
        "\ufeffEffort, 3 May\r\n\r\nFile;SCORE\r\nA.PNG;0,75\r\n;\r\n'=b.1.png;0,25\r\n",
        'score,file\n"0,75",C:\\run\\one\\a.png\n2.5E-1,=b.1\n',
        "file\tscore\n/home/me/a.jpg\t75%\n=b.1.png\t25 %\none/c.png\t\n",
    ],
)
def test_every_way_of_saving_gives_the_same(read, text):
    assert read(text) == {"one/a.png": Judgement(0.75, True), "=b.1.png": Judgement(0.25, False)}


def test_verdicts_and_other_scales(read):
    verdicts = read("file,Verdict\ntwo/c.png,AI-generated\n/x/one/c.png,Real\n")
    assert verdicts == {"two/c.png": Judgement(None, True), "one/c.png": Judgement(None, False)}
    logits = read("file;Logit\na;−2,5\n", column="logit", threshold=0, low_is_synthetic=True)
    assert logits == {"one/a.png": Judgement(2.5, True)}
    assert read("file,score,verdict\na,7,real\n") == {"one/a.png": Judgement(7, False)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,score\na.png,0,7\n", "line 2: has more cells than the header"),
        ("file,score\na.png,87\n", "line 2: .* not from 0 to 1; .* --threshold"),
        ("file,score\na.png,NaN\n", "'NaN' is not a number"),
        ("file,score\nz.png,0.1\n", "'z.png' is none of the images"),
        ("file,score\nc.png,0.1\n", "could be one/c.png or two/c.png"),
        ("file,score\na.png,0.1\nA.png,0.9\n", "line 3: .* earlier line"),
        ("file,verdict\na.png,maybe\n", "'maybe' is unknown"),
        ("file,score,verdict\na,0.1,\none/c.png,,real\n", "only some rows have a score"),
        ("file,score,score\na.png,0.1,0.9\n", "'score' twice"),
        ("file,prob\na.png,0.1\n", "--column"),
        ("name,score\na.png,0.1\n", "no header row"),
    ],
)
def test_what_is_unclear_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_threshold_that_no_score_could_reach_is_refused(read):
    with pytest.raises(InputError, match=r"line 2: 87% is read as 0\.87, .* --threshold as 0\.8$"):
        read("file,score\na.png,87%\n", threshold=80)
    with pytest.raises(InputError, match="finite number"):
        Scale(threshold=float("nan"))


def test_the_command_converts_and_names_what_is_missing(ganblot, tmp_path, capsys):
    for name in ("=a.png", "b.png"):
        Image.new("L", (8, 8)).save(tmp_path / name)
    (tmp_path / "in.csv").write_text("File;Logit\n=a.png;-1,5\n")
    options = "--csv", tmp_path / "in.csv", "--column", "Logit", "--threshold", -2
    command = "detect", "score", tmp_path, *options, "--out", tmp_path / "out.csv"
    assert ganblot(*command) == 0
    assert (tmp_path / "out.csv").read_text() == "file,score,verdict\n'=a.png,-1.5,synthetic\n"
    assert "No result for 1 of the images: b.png" in capsys.readouterr().err
    assert "already exists" in ganblot(*command)
