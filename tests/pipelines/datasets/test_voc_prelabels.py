from boxwright_pipelines import check
from boxwright_pipelines.datasets.demo import write_demo


def test_the_list_of_images_in_no_split_is_not_reported_as_unread(tmp_path):
    write_demo(tmp_path, images=21, size=(64, 64), seed=0)
    stems = sorted(path.stem for path in tmp_path.glob("JPEGImages/*"))
    (tmp_path / "ImageSets/Main/default.txt").write_text("\n".join(stems))
    assert not [note for note in check(tmp_path).notes if "default.txt" in note]
