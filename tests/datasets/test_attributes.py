import numpy as np
import pytest
from helpers import write_folder

from refpop.common.errors import InputError
from refpop.datasets.attributes import attribute_types, with_attributes
from refpop.datasets.loading import load_images


def labelled(root, **settings):
    return with_attributes(load_images(root, **settings), root)


def row_of(images, ending):
    return images.attributes[
        next(i for i, picture in enumerate(images.pictures) if picture.name.endswith(ending))
    ]


def test_cub_gives_class_labels_or_image_labels_where_there_are_some(cub):
    (cub / "attributes").mkdir()
    (cub.parent / "attributes.txt").write_text("1 has_wing_color::blue\n2 has_size::small\n")
    (cub / "attributes/class_attribute_labels_continuous.txt").write_text(
        "".join(f"{10 * i} 50\n" for i in range(5))
    )
    by_class = labelled(cub)
    assert attribute_types(by_class.attribute_names) == ["color", "size"]
    assert row_of(by_class, "red/3.png").tolist() == pytest.approx([0.3, 0.5])
    subset = labelled(cub.parent, max_classes=2)
    assert subset.attributes[-1].tolist() == row_of(by_class, subset.pictures[-1].name[-12:]).tolist()
    # Some lines of the real file have a column too many.
    lines = [f"{image} 1 {image % 2} 3 1.5\n{image} 2 1 3 0 2.5\n" for image in range(1, 41)]
    lines[2] = "3 1 0 1 1.5\n3 2 0 2 2.5\n"
    (cub / "attributes/image_attribute_labels.txt").write_text("".join(lines))
    by_image = labelled(cub.parent)
    assert [row_of(by_image, f"blue/{take}.png").tolist() for take in (0, 1)] == [[1, 1], [0, 1]]
    np.testing.assert_equal(row_of(by_image, "blue/2.png"), [np.nan, 0])  # the first is not visible
    assert row_of(with_attributes(load_images(cub), cub, format_1=True), "blue/2.png").tolist() == [0, 0]
    assert len({by_class.fingerprint, by_image.fingerprint, load_images(cub).fingerprint}) == 3


def test_awa2_is_split_by_class_and_minus_one_is_missing(tmp_path):
    root = tmp_path / "Animals_with_Attributes2"
    write_folder(root / "JPEGImages", 4, 6)
    (root / "classes.txt").write_text("     1\tyellow\n     2\tred\n     3\tcyan\n     4\tgreen\n")
    (root / "testclasses.txt").write_text("cyan\n")
    (root / "predicates.txt").write_text("     1\tblack\n     2\twhite\n")
    (root / "predicate-matrix-continuous.txt").write_text(
        "  1.00  2.00\n -1.00 25.00\n  3.00  4.00\n  5.00  6.00\n"
    )
    images = labelled(tmp_path)
    np.testing.assert_equal(row_of(images, "red/0.png"), [np.nan, 0.25])
    assert {images.class_names[label] for label in images.labels[images.splits["test"]]} == {"cyan"}


@pytest.mark.parametrize(
    "text",
    [
        "class,warm,bright\nred,1,0.25\nyellow,,0\n",
        "\ufeffMy labels;;\r\n\r\nClass;warm;bright;\r\nred;TRUE;0,25;\r\n;;;\r\nyellow;;no;\r\n",
        'class,warm,Notes,bright,seen by\nred,1,"odd, 2 of them",0.25,Ann\nyellow,,,0\n',
        ",warm,,bright,class\n0,1,,0.25,Red\n1,,,0,YELLOW\n",
        "file,warm,bright\n" + "".join(f"red\\{i}.png,1,25%\n./yellow/{i}.png,NA,0\n" for i in range(4)),
    ],
)
def test_a_csv_labels_classes_or_files(tmp_path, text):
    (write_folder(tmp_path, 2, 4) / "attributes.csv").write_bytes(text.encode())
    images = labelled(tmp_path)
    assert images.attribute_names == ["warm", "bright"]
    np.testing.assert_equal(images.attributes, [[1, 0.25]] * 4 + [[np.nan, 0]] * 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "put an attributes.csv"),
        ("name,warm\nred,1", "needs a header row with 'file' or 'class'"),
        ("class,warm\nred,1", "no row for the class 'yellow'"),
        ("file,warm\n0.png,1", "no row for the file 'red/"),
        ("class,warm\nred,1\nyellow,7", "line 3 .* holds '7'"),
        ("class,warm\nred,0,5\nyellow,1", "line 2 .* has 2 values for 1 attributes"),
        ("class,warm\nred,1\nred,0", "line 3 .* repeats 'red'"),
        ("class,warm,warm\nred,1,1", "repeated column name 'warm'"),
    ],
)
def test_a_faulty_csv_is_named(tmp_path, text, message):
    write_folder(tmp_path, 2, 4)
    if text:
        (tmp_path / "attributes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        labelled(tmp_path)
