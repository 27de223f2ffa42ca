from pathlib import Path

from ganblot_fast.cli.options import named_paths


def test_a_bare_path_is_named_after_its_whole_folder_or_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("noise_0.1", "noise_0.5", "lr=0.1"):
        Path(folder).mkdir()
    paths = named_paths(["noise_0.1", "noise_0.5/", "lr=0.1", "effort.csv", "ours=a=b"])
    assert list(paths) == ["noise_0.1", "noise_0.5", "lr=0.1", "effort", "ours"]
    assert paths["ours"] == Path("a=b")
