import os
from pathlib import Path

import pytest


def test_arguments_keep_their_order_folders_are_sorted_and_no_file_comes_twice(cli, save, detector):
    for path in ("z.png", "set/b.png", "set/a.PNG", "set/deep/a.png", "more/1.jpg", "[x].png"):
        save(path)
    outcome = cli("predict", detector, "z.png", "set", "**/*.jpg", "./set/b.png", "[x].png")
    expected = ["z.png", "set/a.PNG", "set/b.png", "set/deep/a.png", "more/1.jpg", "[x].png"]
    assert (outcome.status, outcome.images) == (0, expected)


def test_a_folders_other_files_are_passed_over_but_a_heic_photo_is_an_error(cli, save, detector):
    save("set/a.png")
    save("set/.cache/a.png")
    for name in ("._a.png", "a.xml", "phone.heic"):
        Path("set", name).write_text("not readable")
    outcome = cli("predict", detector, "set")
    assert outcome.images == ["set/a.png", "set/phone.heic"]
    assert "error" in outcome.records[1]
    assert "not named as images: .xml" in outcome.stderr


def test_links_are_followed_but_not_in_circles(cli, save, detector):
    save("set/a.png")
    save("elsewhere/b.png")
    Path("set/linked").symlink_to("../elsewhere")
    Path("set/loop").symlink_to(".")
    Path("set/twin.png").symlink_to("a.png")
    assert cli("predict", detector, "set").images == [
        "set/a.png",
        "set/linked/b.png",
        "set/twin.png",
    ]


@pytest.mark.parametrize("name", ["猫 и кот.png", "a\nb.png", os.fsdecode(b"caf\xe9.png")])
def test_any_file_name_comes_back_as_it_is(cli, save, detector, name):
    save(f"set/{name}")
    assert cli("predict", detector, "set").images == [f"set/{name}"]
    for out in ("r.csv", "r.json", "labels"):
        assert cli("predict", detector, "set", "--out", out, "--draw", "drawn").status == 0


@pytest.mark.parametrize(
    "text",
    [
        "set/b.png\nset/é a.png",
        "\ufeffset/b.png\r\n\r\nset/é a.png\r\n",
        "set/b.png\rset/é a.png\r",
        '# tonight\n  set/b.png\t\n"set/é a.png"\n',
        "set\\b.png\nset\\é a.png\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(cli, save, detector, text):
    save("set/é a.png")
    save("set/b.png")
    Path("list.txt").write_bytes(text.encode())
    outcome = cli("predict", detector, "list.txt")
    assert (outcome.status, outcome.images) == (0, ["set/b.png", "set/é a.png"])


def test_a_list_starts_from_its_own_folder_or_the_current_one_but_never_guesses(
    cli, save, detector
):
    save("set/a.png")
    Path("set/list.txt").write_text("a.png\ngone.png\n")
    outcome = cli("predict", detector, "set/list.txt")
    assert (outcome.status, outcome.images) == (1, ["set/a.png", "gone.png"])
    save("a.png")
    assert cli("predict", detector, "set/list.txt").refused("line 1", "a.png or set/a.png")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_list_in_another_encoding_is_refused(cli, save, detector, encoding):
    save("é.png")
    Path("list.txt").write_text("é.png\n", encoding)
    assert cli("predict", detector, "list.txt").refused("list.txt", "UTF-8")


def test_a_label_file_is_not_taken_for_a_list(cli, save, detector):
    save("a.png")
    Path("a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    assert cli("predict", detector, "a.png", "a.txt").refused("a.txt", "line 1")


@pytest.mark.parametrize("argument", ["phtos", "*.jpg", "gone.jpg", "empty"])
def test_naming_nothing_is_a_mistake(cli, detector, argument):
    Path("empty").mkdir()
    assert cli("predict", detector, argument).refused(argument)


def test_one_missing_image_among_others_is_one_error_record(cli, save, detector):
    save("a.png")
    outcome = cli("predict", detector, "gone.jpg", "a.png")
    assert outcome.records[0] == {"image": "gone.jpg", "error": "No such file or directory"}
    assert (outcome.status, len(outcome.records)) == (1, 2)


def test_folders_nested_past_pythons_recursion_limit_are_searched(cli, save, detector):
    folders = [Path(*"d" * depth) for depth in range(1, 1201)]
    for folder in folders:
        folder.mkdir()
    save(image := folders[-1] / "a.png")
    try:
        assert cli("predict", detector, "d").images == [str(image)]
    finally:  # pytest's own cleaning recurses
        image.unlink()
        for folder in reversed(folders):
            folder.rmdir()
