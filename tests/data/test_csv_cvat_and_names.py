import pytest

from multibox.data.files import to_number
from multibox.data.names import read_names
from multibox.data.source import open_dataset
from multibox.errors import DatasetError
from tests.data.builders import BOX, contents, members, picture, problem, save

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"
OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"


@pytest.fixture
def folder(tmp_path):
    picture(tmp_path / "images/é 猫.jpg")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\né 猫.jpg,100,50,cat,10.5,5,60,30",
        f"\ufeff{HEADER}\r\n\r\n,,,,,,,\r\né 猫.jpg,100,50,cat,10.5,5,60,30,,\r\n{HEADER}\r\n",
        f"sep=;\nMy labels, 2024\n\n{HEADER.replace(',', ';')}\né 猫.jpg;100;50;cat;10,5;5;60;30",
        "Label\tX Max\tY Max\tX Min\tY Min\tFile Name\n cat \t60\t30\t10.5\t5\tÉ 猫.JPG",
        f'{HEADER}\n"é 猫.jpg", 100, 50, "cat", "10,5", 5, 60, 30',
        f"{HEADER}\né 猫.jpg,,,cat,0.105,0.1,0.6,0.6",
        f'{OPEN_IMAGES}\né 猫,,cat,1,"0,105",0.6,0.1,0.6,0',
    ],
)
def test_tables_as_people_save_them(folder, text):
    save(folder / "labels.csv", text)
    dataset = open_dataset(folder)
    assert contents(dataset) == {"train": {"é 猫.jpg": [("cat", 10.5, 5, 60, 30)]}}
    assert not dataset.problems


@pytest.mark.parametrize(
    "text", ["1 234,5", "1\xa0234.5", "1.234,5", "1,234.5", "\uff11234\uff0e5"]
)
def test_numbers_that_leave_no_doubt(text):
    assert to_number(text) == 1234.5


def test_an_image_named_in_two_ways_keeps_all_its_boxes(folder):
    rows = ["é 猫.jpg,100,50,cat,10,5,60,30", "images/É 猫.jpg,100,50,dog,10,5,60,30"]
    path = save(folder / "a.csv", "\n".join([HEADER, *rows]))
    for dataset in (open_dataset(path), open_dataset(path, folder)):
        assert contents(dataset) == {"train": {"é 猫.jpg": [("cat", *BOX), ("dog", *BOX)]}}


def test_open_images_codes_and_groups(folder):
    save(folder / "validation-annotations-bbox.csv", f"{OPEN_IMAGES}\né 猫,,/m/1,1,.1,.6,.1,.6,1")
    save(folder / "class-descriptions-boxable.csv", "/m/0,Dog\n/m/1,Cat\n")
    dataset = open_dataset(folder)
    assert contents(dataset) == {"val": {"é 猫.jpg": [("Cat", *BOX)]}}
    assert dataset.splits["val"][0].crowd.all()


def test_a_split_column_a_background_row_and_a_row_that_slipped(folder):
    picture(folder / "images/b.jpg")
    rows = ["b.jpg,,,,,,,,Test", "é 猫.jpg,100,50,cat,10,5,60,30,train"]
    rows += ["é 猫.jpg,100,50,cat,10,5,5,60,30,train"]
    dataset = open_dataset(save(folder / "a.csv", "\n".join([f"{HEADER},split", *rows])))
    assert contents(dataset) == {"train": {"é 猫.jpg": [("cat", *BOX)]}, "test": {"b.jpg": []}}
    assert "line 4 has more cells" in problem(dataset, "unreadable box")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("filename,xmin,ymin,xmax\n", "no column called class, ymax"),
        (f'{HEADER}\né 猫.jpg,100,50,cat,10,5,"1,200",30', "line 2.*thousands or decimals"),
        (f"{HEADER}\né 猫.jpg,100,50,cat,10,5,1.200,30".replace(",", ";"), "thousands or decimals"),
        (f'{HEADER}\né 猫.jpg,100,50,"cat,1,1,9,9\né 猫.jpg,100,50,cat,1,1,9,9', "never closed"),
        (f"{HEADER}\né.jpg".encode("cp1252"), "not UTF-8"),
        (HEADER.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_table_is_named_with_its_cause(folder, text, cause):
    save(folder / "bad.csv", text)
    with pytest.raises(DatasetError, match=rf"bad\.csv.*{cause}"):
        open_dataset(folder)


def test_cvat_shapes_subsets_and_attributes(folder):
    picture(folder / "images/b.jpg")
    save(
        folder / "annotations.xml",
        """<annotations><meta><project><labels><label><name>dog</name></label>
        <label><name>night</name><type>tag</type></label><label><name>cat</name></label>
        </labels></project></meta>
        <image name="b.jpg" subset="Train" width="100" height="50"><tag label="night"/></image>
        <image name="é 猫.jpg" subset="Validation" width="100" height="50">
          <box label="cat" xtl="10" ytl="5" xbr="60" ybr="30">
            <attribute name="difficult">true</attribute></box>
          <polygon label="cat" points="10,5;60,12;20,30"/>
          <ellipse label="cat" cx="35" cy="17.5" rx="25" ry="12.5"/>
          <mask label="cat" left="10" top="5" width="50" height="25" rle="1"/>
          <box label="cat" xtl="22.5" ytl="-7.5" xbr="47.5" ybr="42.5" rotation="90"/>
          <points label="dog" points="1,1"/>
        </image></annotations>""",
    )
    dataset = open_dataset(folder)
    assert dataset.classes == ("dog", "cat")
    assert members(dataset) == {"train": ["b.jpg"], "val": ["é 猫.jpg"]}
    assert contents(dataset)["val"]["é 猫.jpg"] == [("cat", *BOX)] * 5
    assert dataset.splits["val"][0].difficult.tolist() == [True, False, False, False, False]
    assert "<points>" in problem(dataset, "unreadable box")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffBACKGROUND\r\n café \r\n\r\n#2 猫\r\n\r\n",
        "cafe\u0301;;\r#2 猫;;\r;;",
        '"café"\n"#2 猫"',
        "0 __background__\n1  café\n2  #2 猫",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncafé:128,0,0::\n#2 猫:::",
        'item { name: "7" label: 2 display_name: "#2 猫" }\nitem { name: "café" label: 0 }\n'
        'item { name: "none_of_the_above" label: 3 display_name: "background" }',
    ],
)
def test_names_as_people_save_them(tmp_path, text):
    assert read_names(save(tmp_path / "labels.txt", text)) == ("café", "#2 猫")


def test_a_name_may_start_with_a_number(tmp_path):
    assert read_names(save(tmp_path / "a.txt", "1 euro\n2 euro\n5 euro")) == (
        "1 euro",
        "2 euro",
        "5 euro",
    )


@pytest.mark.parametrize(("text", "cause"), [("\n\n", "no class"), ("item { name }", "line 1")])
def test_a_useless_names_file_is_refused(tmp_path, text, cause):
    with pytest.raises(DatasetError, match=rf"bad\.txt.*{cause}"):
        read_names(save(tmp_path / "bad.txt", text))
