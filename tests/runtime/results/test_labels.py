"""Lists of class names, as people save them."""

import pytest

from ncc import UsageError
from ncc.runtime.results.labels import fitted_labels, read_labels

NAMES = ("fire engine", "tree, leafy", "baignoire à eau")


@pytest.mark.parametrize(
    "text",
    [
        "fire engine\ntree, leafy\nbaignoire à eau\n",
        "\ufefffire engine\r\ntree, leafy\r\nbaignoire à eau",
        "fire engine\rtree, leafy\rbaignoire à eau\r",
        "\n fire engine \ntree, leafy\t\n\nbaignoire à eau\n\n\n",
        "0 fire engine\n1  tree, leafy\n2\tbaignoire à eau\n",
        "0: fire engine\n1: tree, leafy\n2: baignoire à eau\n",
        '["fire engine", "tree, leafy", "baignoire \\u00e0 eau"]',
        '{"id2label": {"2": "baignoire à eau", "0": "fire engine", "1": "tree, leafy"}, "size": 3}',
        '{"id2label": ["fire engine", "tree, leafy", "baignoire à eau"]}',
        "{0: 'fire engine',\n 1: 'tree, leafy',\n 2: 'baignoire à eau'}\n",
    ],
    ids=range(10),
)
def test_every_usual_form_gives_the_same_names(text, tmp_path):
    (tmp_path / "labels.txt").write_bytes(text.encode())

    assert read_labels(tmp_path / "labels.txt") == NAMES


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1 euro\n2 euros\n", ("1 euro", "2 euros")),
        ("0\n1\n2\n", ("0", "1", "2")),
        ("0 person\n2 car\n", ("person", "1", "car")),
        ("[unused]\ncat\n", ("[unused]", "cat")),
    ],
)
def test_numbers_count_only_from_zero_and_may_skip(text, names, tmp_path):
    (tmp_path / "labels.txt").write_text(text)

    assert read_labels(tmp_path / "labels.txt") == names


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "é".encode("latin-1"), "not UTF-8"),
        ("a.txt", "cat".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", b" \n", "holds no class names"),
        ("a.json", b'{"size": 3}', "holds no class names"),
        ("a.json", b'{"id2label": 3}', "holds no class names"),
        ("a.json", b"{1e999: 'cat'}", "holds no class names"),
        ("a.yaml", b"names:\n  0: cat\n", "one name on each line"),
    ],
)
def test_what_cannot_be_names_is_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(UsageError, match=message):
        read_labels(tmp_path / name)


def test_a_list_may_have_or_lack_the_background():
    assert fitted_labels(("cat", "dog"), 3, has_background=True) == ("background", "cat", "dog")
    assert fitted_labels(("???", "cat", "dog"), 2, has_background=False) == ("cat", "dog")
    for labels, count, has_background in [(("cat", "dog"), 3, False), (("background", "cat"), 3, True)]:
        with pytest.raises(UsageError, match="has 2 names, and the model has 3 classes"):
            fitted_labels(labels, count, has_background)
