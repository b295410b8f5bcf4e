import pytest

from tss_ray.errors import InputError
from tss_ray.models.loaded import InputForm

CLEAN = "path,label\nx/a.png,2\nx/é b.png,0\n"


@pytest.fixture
def listed(opened, write_images, tmp_path):
    write_images("x/a.png", "x/é b.png")

    def listed(content, class_names=None, **settings):
        (tmp_path / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        source = opened("labels.csv", **settings)
        return [(source.name(i), label) for i, label in enumerate(source.labels(range(len(source)), class_names, 3))]

    return listed


FORMS = {
    "clean": CLEAN,
    "excel": "\ufeffPath;Label\r\nx\\a.png;2\r\n;\r\n\r\nx\\é b.png;0\r\n",
    "windows-1252": CLEAN.encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "titles": "Images,\nMade in May, by Ann\n\n" + CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "spaces and quotes": ' File Name , "Class"\n"./x/a.png", 2 \n x/é b.png ,"0"',
    "pandas": ",label,path\n0,2.0,x/a.png\n1,0.0,x/é b.png\n",
    "savetxt": "x/a.png,2.000000e+00\nx/é b.png,0E+00\n",
    "decimal commas": "path;label;\nx/a.png;2,00;\nx/é b.png;0,00;\n",
    "two files joined": "path,label\nx/a.png,2\n\ufeffpath,label\nx/é b.png,0\n",
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "notes": 'path,note,label\nx/a.png,"dark;\nblurred",2\nx/é b.png,,0\n',
    "a comma in a column's name": "path;label;size, mm\nx/a.png;2;1,5\nx/é b.png;0;2,5\n",
    "a title with another separator": "Images; all of them\n" + CLEAN,
    "ended by Ctrl-Z": CLEAN + "\x1a",
    "bars": CLEAN.replace(",", "|"),
    "apostrophes": "path,label,note\nx/a.png,2,it's;'a';b\nx/é b.png,0,\n",
    "splits": "path,label,split\nx/a.png,2,test\nx/c.png,1,train\nx/é b.png,0,test\n",
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_reads_like_the_clean_one(content, listed):
    assert listed(content) == [("x/a.png", 2), ("x/é b.png", 0)]


def test_names_missing_labels_and_settings(listed):
    assert listed("path,label\nx/a.png,Dog\nx/é b.png,\n", ("cat", "dog", "eel")) == [
        ("x/a.png", 1),
        ("x/é b.png", None),
    ]
    assert listed("path\nx/a.png\n") == [("x/a.png", None)]
    table, settings = "photo,breed,age\na.png,1,2\n", {"image_column": "photo", "image_folder": "x"}
    assert listed(table, label_column="breed", **settings) == [("a.png", 1)]
    assert listed(table, label_column="none", **settings) == [("a.png", None)]


def test_a_missing_image_costs_only_its_own_row(listed, opened):
    assert listed(CLEAN + "x/gone.png,1\n")[2] == ("x/gone.png", 1)
    assert opened("labels.csv").read(1, InputForm()).max() == 1 / 255
    with pytest.raises(InputError, match=r"x/gone\.png"):
        opened("labels.csv").read(2, InputForm())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "cannot find a column"),
        ("path,label\n", "lists no images"),
        ("path,breed\nx/a.png,1\n", "data.label_column"),
        ("path,label,label\nx/a.png,1,2\n", "could be"),
        ("path,label\na.png,1\n", "data.image_folder"),
        ("path,label\nx/a.png,1.5\n", "line 2.*'1.5'"),
        ("path,label\nx/a.png,1.000\n", "line 2.*'1.000'"),
        ("path,label\nx/a.png,#REF!\n", "line 2.*#REF!"),
        ("path,label\nx/a.png,1,2\n", "line 2.*more cells"),
        ('path,label,note\nx/a.png,1,"so\nx/é b.png,0,\n', "quote"),
        (CLEAN + "x/a.png,1\n", "line 4.*another label on line 2"),
        ('label,path,note\n1,x/a.png,"so\n0,x/é b.png,\n', "quote"),
        (CLEAN + "Total,2\n", "line 4.*'Total'"),
        ("path,label,split\nx/a.png,1,val\n", "splits val"),
    ],
)
def test_unclear_files_are_refused(content, message, listed):
    with pytest.raises(InputError, match=message):
        listed(content)
