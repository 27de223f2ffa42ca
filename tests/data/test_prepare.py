from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ganblot_fast.data.corpus import SPLITS, load_split
from ganblot_fast.data.folders import staged_folder
from ganblot_fast.data.pairing import match_masks
from ganblot_fast.data.prepare import prepare_corpus
from ganblot_fast.data.provenance import read_label, save_labelled
from ganblot_fast.data.sources import assign_splits
from ganblot_fast.data.strips import read_style
from ganblot_fast.data.tables import read_csv, write_csv
from ganblot_fast.errors import InputError


@pytest.fixture
def src(tmp_path, scan):
    for seed, name in enumerate(["a/x.bmp", "a/y.bmp", "b/x.bmp", "loose.bmp"]):
        path = tmp_path / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scan(seed)[0]).save(path)
    return tmp_path / "src"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def load_all(out):
    return {sample.name: sample for split in SPLITS for sample in load_split(out, split)}


def test_sources_stay_together(src, out):
    prepare_corpus(src, out)
    sources = sorted([sample.source for sample in load_split(out, split)] for split in SPLITS)
    assert sources == [["a", "a"], ["b"], ["loose.bmp"]]
    assert np.array_equal(load_all(out)["loose_1"].image, read_style(src / "loose.bmp"))


def test_few_sources():
    assert assign_splits([]) == {}
    assert assign_splits(["a"]) == {"a": "train"}
    assert sorted(assign_splits(["a", "b"]).values()) == ["train", "validation"]


def test_groups_and_copies(src, out, tmp_path):
    (src / "z.bmp").write_bytes((src / "loose.bmp").read_bytes())
    groups = tmp_path / "groups.csv"
    groups.write_bytes("\ufeffFile;Source\r\nb;no 1\r\n;\r\nloose.bmp;No\xa01\r\n".encode())
    assert prepare_corpus(src, out, groups=groups).rejected == 1
    assert sorted(sample.source for sample in load_all(out).values()) == ["a", "a", "no 1", "no 1"]


def test_sources_that_share_a_scan_are_joined(src, out):
    (src / "b/again.bmp").write_bytes((src / "a/y.bmp").read_bytes())
    assert prepare_corpus(src, out).rejected == 1
    assert sorted(sample.source for sample in load_all(out).values()) == [*"aaa", "loose.bmp"]


def test_a_parent_folder_moves_no_source():
    splits = assign_splits("abcdefghij")
    assert assign_splits(f"all/{name}" for name in splits) == {
        f"all/{name}": split for name, split in splits.items()
    }


def test_a_fine_scan_and_its_mask_shrink_together(tmp_path, out, scan):
    for name, pixels in zip(("gel.bmp", "gel_mask.bmp"), scan(), strict=True):
        Image.fromarray(pixels.repeat(3, axis=0).repeat(3, axis=1)).save(tmp_path / name)
    prepare_corpus(tmp_path / "gel.bmp", out, masks=tmp_path / "gel_mask.bmp")
    (sample,) = load_split(out, "train")
    assert sample.mask.sum() == scan()[1].sum()
    assert sample.image[sample.mask].mean() < 70


def test_given_masks_are_used(src, out, scan):
    (src / "masks").mkdir()
    truth = scan(thickness=20)[1]
    Image.fromarray(truth).save(src / "masks/loose Edited.png")
    assert prepare_corpus(src, out, masks=src / "masks").scans == 4
    assert load_all(out)["loose_1"].mask.sum() == truth.sum()


def test_mask_names(tmp_path):
    one, ten, mask = tmp_path / "gel1.png", tmp_path / "gel10.png", tmp_path / "m/gel10_mask.tif"
    assert match_masks([one, ten], [mask]) == {ten: mask}
    with pytest.raises(InputError, match="could belong"):
        match_masks([ten, ten.with_suffix(".jpg")], [mask])


def test_edited_index_is_honoured_and_never_overwritten(src, out):
    prepare_corpus(src, out)
    index = out / "index.csv"
    edited = "\ufeffkeep;file;split;source\r\nFALSE;x_1.png;test;a\r\n;;;\r\nyes;y_1.png;test;a\r\n"
    index.write_bytes(edited.encode())
    with pytest.raises(InputError, match="already exists"):
        prepare_corpus(src, out)
    assert list(load_all(out)) == ["y_1"]
    index.write_bytes(edited.replace("yes", "maybe").encode())
    with pytest.raises(InputError, match="line 4: keep is 'maybe'"):
        load_split(out, "test")


def test_a_source_in_two_splits_is_refused(src, out):
    prepare_corpus(src, out)
    rows = read_csv(out / "index.csv")
    rows[0]["split"] = next(split for split in SPLITS if split != rows[0]["split"])
    write_csv(out / "index.csv", rows)
    with pytest.raises(InputError, match="lines 2 and 3: source 'a' is in two splits"):
        load_split(out, "train")


def test_a_mask_among_the_scans_is_not_kept(src, out, scan):
    Image.fromarray(scan(9)[1]).save(src / "stray.png")
    prepare_corpus(src, out)
    rows = [row for row in read_csv(out / "index.csv") if row["scan"] == "stray.png"]
    assert {(row["keep"], row["note"]) for row in rows} == {("0", "a mask, not a scan")}


def test_a_corpus_among_the_scans_is_not_prepared_again(src):
    assert prepare_corpus(src, src / "first").scans == prepare_corpus(src, src / "next").scans == 4
    with pytest.raises(InputError, match="already prepared"):
        prepare_corpus(src / "first", src / "last")


def test_crops_of_generated_images_keep_their_label(src, out, scan):
    save_labelled(src / "made.png", scan(9)[0], {"seed": "7"})
    prepare_corpus(src, out)
    for name in ("images/made_1.png", "sheets/sheet_001.png"):
        label = read_label(out / name)
        assert (label["digital_source_type"], label["seed"]) == ("trainedAlgorithmicMedia", "7")
    assert not any(read_label(out / "images/loose_1.png").values())


def test_an_empty_folder_is_filled_and_not_replaced(src, out, monkeypatch):
    out.mkdir(mode=0o700)
    (out / ".DS_Store").touch()
    before = out.stat()
    monkeypatch.chdir(out)
    prepare_corpus(src, Path())
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)
    assert [path.name for path in out.glob(".*")] == [".DS_Store"] and len(load_all(out)) == 4


def test_newer_format_is_refused(tmp_path):
    (tmp_path / "corpus.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format version 2"):
        load_split(tmp_path, "train")


def test_failure_leaves_nothing(src, out, tmp_path):
    (src / "bad.png").write_text("no")
    with pytest.raises(InputError, match=r"bad\.png"):
        prepare_corpus(src, out)
    with pytest.raises(KeyboardInterrupt), staged_folder(out):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [src]
