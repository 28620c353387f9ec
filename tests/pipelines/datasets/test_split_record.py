import random
import shutil
from collections import Counter

import pytest
from PIL import Image

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.store import load_dataset, save_dataset
from boxwright_pipelines.project.scaffold import create_project
from boxwright_pipelines.stages import download, plan
from tests.pipelines.datasets.writers import (
    BOX,
    encoded,
    photo,
    plain_labels,
    problem,
    put,
    read,
    splits_of,
    voc_text,
    write_csv,
)

FOLDERS = ("loose", "more", "train", "valid", "test")


def subject(sample):
    """The photo that a file shows, however it has been saved and named."""
    return int(sample.name.rpartition("/")[2].partition("_")[0])


class GrowingData:
    """Sources that change at random, as they do between scheduled runs."""

    def __init__(self, root, seed):
        self.rng, self.root, self.serial = random.Random(seed), root, 0
        self.sources, self.files = [root / "first"], []
        self.add(self.sources[0] / "loose", 60)

    def save(self, folder, number, mirrored=False):
        self.serial += 1
        image = photo(str(number))
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else image
        path = put(
            folder / f"{number}_{self.serial}.jpg", encoded(image, quality=self.rng.randint(70, 95))
        )
        put(path.with_suffix(".xml"), voc_text([BOX]))
        self.files.append(path)

    def add(self, folder, count):
        for _ in range(count):
            self.save(folder, self.serial)

    def somewhere(self):
        return self.rng.choice(self.sources) / self.rng.choice(FOLDERS)

    def add_images(self):
        self.add(self.somewhere(), self.rng.randint(1, 25))

    def add_source(self):
        self.sources.insert(self.rng.randint(0, 1), self.root / f"source{self.serial}")
        self.add(self.root / f"source{self.serial}", 15)

    def add_copies(self):
        for path in self.rng.sample(self.files, 8):
            self.save(self.somewhere(), int(path.stem.partition("_")[0]), self.rng.random() < 0.5)

    def resave(self):
        options = self.rng.choice(
            [{"quality": "keep", "comment": "x"}, {"quality": 60}, {"kind": "PNG"}]
        )
        for path in self.files:
            with Image.open(path) as image:
                content = encoded(image, **options if image.format == "JPEG" else {})
            put(path, content)

    def move_and_resave(self):
        folder = self.somewhere()
        for path in self.rng.sample(self.files[1:60], 10):
            if len(list(path.parent.iterdir())) > 2:
                self.files.remove(path)
                path.unlink()
                path.with_suffix(".xml").unlink()
                self.save(folder, int(path.stem.partition("_")[0]))

    def fix_labels(self):
        for path in self.rng.sample(self.files, 10):
            put(path.with_suffix(".xml"), voc_text([("bolt", 1, 1, 20, self.rng.randint(9, 50))]))


@pytest.mark.parametrize("seed", range(24, 34))
def test_no_held_out_image_is_ever_trained_on(tmp_path, seed):
    data, held_out = GrowingData(tmp_path, seed), set()
    changes = [
        data.add_images,
        data.add_images,
        data.add_source,
        data.add_copies,
        data.resave,
        data.move_and_resave,
        data.fix_labels,
    ]
    data.rng.shuffle(changes)
    for change in [lambda: None, *changes]:
        change()
        dataset = read(data.sources, tmp_path / "state", tmp_path / "splits.lock")
        assert not held_out & set(map(subject, dataset.split("train"))), change.__name__
        held_out |= {subject(sample) for sample in dataset.samples if sample.split != "train"}
    assert len(dataset.split("train")) > 25
    before = (tmp_path / "splits.lock").read_bytes()
    assert read(data.sources, tmp_path / "state", tmp_path / "splits.lock").digest == dataset.digest
    assert (tmp_path / "splits.lock").read_bytes() == before


@pytest.fixture
def source(tmp_path):
    return write_csv(tmp_path / "source", plain_labels(80))


@pytest.fixture
def record(tmp_path):
    return tmp_path / "splits.lock"


def resave(source):
    for path in source.glob("images/*.jpg"):
        put(path, encoded(photo(path.stem), quality=90, comment="catalogued"))


def test_resaving_and_new_split_folders_move_no_image(source, record):
    before = splits_of(read(source, record=record))
    resave(source)
    assert splits_of(read(source)) != before
    for split, count in (("train", 80), ("valid", 10), ("test", 10)):
        write_csv(source / split, plain_labels(count, split))
    assert splits_of(read(source, record=record)).items() >= before.items()


def test_a_test_image_that_is_moved_to_train_stays_held_out_and_is_named(tmp_path, record):
    write_csv(tmp_path / "s" / "train", plain_labels(20))
    write_csv(tmp_path / "s" / "test", plain_labels(5, "held"))
    read(tmp_path / "s", record=record)
    write_csv(tmp_path / "s" / "train", {**plain_labels(20), "held4": [BOX]})
    write_csv(tmp_path / "s" / "test", plain_labels(4, "held"))
    (tmp_path / "s" / "test" / "images" / "held4.jpg").unlink()
    dataset = read(tmp_path / "s", record=record)
    assert splits_of(dataset)["held4"] == "test"
    assert problem(dataset, "were held out").examples == ("train/images/held4.jpg",)


def test_folds_and_shares_still_work_and_lead_back(source, record):
    first = splits_of(read(source, record=record))
    resave(source)
    folds = [read(source, record=record, test_share=0.25, fold=n).split("test") for n in range(4)]
    assert Counter(Counter(s.name for fold in folds for s in fold).values()) == {1: 80}
    assert splits_of(read(source, record=record)) == first


def test_a_project_without_a_record_keeps_the_splits_of_its_stored_dataset(tmp_path, source):
    project = create_project(tmp_path / "project", str(source), [])
    stored = read(source)
    save_dataset(stored, project.dataset)
    resave(source)
    plan.run(project)
    shutil.rmtree(project.dataset)  # as DVC does before the stage
    download.run(project)
    assert splits_of(load_dataset(project.dataset)) == splits_of(stored)


def test_a_damaged_record_is_refused_rather_than_drawn_anew(source, record):
    read(source, record=record)
    put(record, record.read_text() + "<<<<<<< HEAD\n")
    with pytest.raises(BoxwrightError, match=r"splits\.lock is damaged"):
        read(source, record=record)
