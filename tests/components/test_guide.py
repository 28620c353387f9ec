import doctest
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "from-d2l.md"


def test_the_guides_examples_print_what_it_shows():
    failed, attempted = doctest.testfile(str(GUIDE), module_relative=False, encoding="utf-8")
    assert attempted > 0
    assert failed == 0
