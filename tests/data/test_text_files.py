"""Encodings, JSON and label maps."""

import json
import math
import struct
import zipfile
import zlib

import pytest
from support.datasets import write_image

from anydet.datasets.formats.parsing.records import read_label_map
from anydet.datasets.formats.parsing.text_files import (
    located_errors,
    read_json,
    read_json_with_long_list,
    read_text,
    read_xml,
    read_yaml,
)
from anydet.datasets.names import class_name
from anydet.storage.archives import code_page_of_names, unpack
from anydet.storage.text_encodings import decoding_as
from anydet_runtime.errors import UserError

FOREIGN = [
    ("gbk", ["螺栓", "垫圈"]),
    ("gbk", ["猫", "狗"]),
    ("cp932", ["ボルト", "ナット"]),
    ("cp932", ["表", "裏"]),
    ("cp949", ["고양이", "개"]),
    ("big5", ["汽車", "行人"]),
    ("cp1251", ["болт", "гайка"]),
]
CODE_PAGES = [
    ("cp1254", ["kuş", "köpek"]),
    ("cp1250", ["śruba", "podkładka"]),
    ("cp1250", ["kočka", "pes", "kůň"]),
    ("cp1251", ["кошка", "собака", "птица"]),
    ("cp1253", ["γάτα", "σκύλος"]),
    ("cp1252", ["Schraube", "Rückseite", "Größe"]),
    ("cp1252", ["señal", "niño"]),
]
WESTERN = [["café", "dog"], ["Müll", "äöü"], ["señal", "niño"], ["90°", "œuf"], ["maçã", "pão"]]


def readings(path, names, encoding):
    """For each kind of file, a function that saves the names in it and reads them back."""

    def saved(text):
        path.write_bytes(text.encode(encoding))
        return path

    content = {"boxes": [[1.5, 2, 3, 4]] * 9000, "names": names}
    elements = "".join(f"<name>{name}</name>" for name in names)
    return [
        lambda: read_text(saved("\r\n".join(names))).splitlines(),
        lambda: read_json(saved(json.dumps(content, ensure_ascii=False)))["names"],
        lambda: [name.text for name in read_xml(saved(f"<a>{elements}</a>"))],
        lambda: read_yaml(saved(f"nc: 2\nnames: [{', '.join(names)}]"))["names"],
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_needs_no_key(tmp_path, encoding):
    for names in (*WESTERN, ["BMW", "Audi"], ["GIF89a", "猫"]):
        assert [read() for read in readings(tmp_path / "a", names, encoding)] == [names] * 4


@pytest.mark.parametrize(("encoding", "names"), CODE_PAGES + FOREIGN)
def test_a_class_list_in_a_code_page_needs_no_key(tmp_path, encoding, names):
    assert readings(tmp_path / "a", names, encoding)[0]() == names


@pytest.mark.parametrize(("encoding", "names"), [*CODE_PAGES, *FOREIGN, ("utf-8", ["é", "猫"])])
def test_every_kind_of_file_is_read_as_the_key_says(tmp_path, encoding, names):
    with decoding_as(encoding):
        assert [read() for read in readings(tmp_path / "a", names, encoding)] == [names] * 4


def test_a_guessed_code_page_is_shown_beside_the_classes(cli, tmp_path):
    for n in range(2):
        write_image(tmp_path / f"data/{n}.png", boxes=[(30 * n, 5, 20, 20)])
        (tmp_path / f"data/{n}.txt").write_bytes(b"%d 0.5 0.5 0.2 0.2" % n)
    (tmp_path / "data/classes.txt").write_bytes("kuş\nköpek".encode("cp1254"))
    for _ in ("read", "cached"):
        run = cli.run("inspect", [f"data.root={tmp_path / 'data'}"], "samples=0")
        assert "2 (kuş, köpek), read as cp1254" in run.text


def test_the_key_is_checked(tmp_path):
    with decoding_as("gbk"), pytest.raises(UserError, match="line 2: the text is not valid gbk"):
        readings(tmp_path / "a", ["a", "café"], "cp1252")[0]()
    for name in ("klingon", "base64", ""):
        with pytest.raises(UserError, match="not a text encoding"), decoding_as(name):
            pass


@pytest.mark.parametrize(
    ("declared", "actual", "name"),
    [
        ("GB2312", "gbk", "螺栓镕"),
        ("Shift_JIS", "cp932", "ボルト①"),
        ("windows-1250", "cp1250", "śruba"),
        ("utf-8", "cp1252", "été"),
        ("utf-16", "utf-8", "été"),
    ],
)
def test_xml_is_read_as_it_declares(tmp_path, declared, actual, name):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n<a>{name}</a>'
    (tmp_path / "a.xml").write_bytes(text.encode(actual))
    assert read_xml(tmp_path / "a.xml").text == name


def test_a_foreign_path_that_no_reader_uses_needs_no_key(tmp_path):
    text = "<a><path>D:\\数据集\\图片\\1.jpg</path><name>bolt</name></a>"
    (tmp_path / "a.xml").write_bytes(text.encode("gbk"))
    assert read_xml(tmp_path / "a.xml").findtext("name") == "bolt"


def zip_with(path, stored, extra=b""):
    """An archive of one file, whose name is these bytes and is not marked as UTF-8."""
    member = zipfile.ZipInfo("#" * len(stored))
    member.extra = extra
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, b"")
    path.write_bytes(path.read_bytes().replace(b"#" * len(stored), stored))
    return path


def unpacked_name(archive):
    unpack(archive, target := archive.with_suffix(""))
    return next(target.rglob("*.png")).relative_to(target).as_posix()


@pytest.mark.parametrize(("encoding", "names"), [*FOREIGN[:6], ("cp866", ["болт", "гайка"])])
def test_zip_names_in_a_code_page(tmp_path, encoding, names):
    name = "/".join(names) + ".png"
    stored = name.encode(encoding)
    zip_with(tmp_path / "a.zip", stored)
    with decoding_as(encoding):
        assert unpacked_name(tmp_path / "a.zip") == name
    field = struct.pack("<BI", 1, zlib.crc32(stored)) + name.encode()
    extra = struct.pack("<HH", 0x7075, len(field)) + field
    assert unpacked_name(zip_with(tmp_path / "b.zip", stored, extra)) == name


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
@pytest.mark.parametrize("name", ["größe/Tür 1.png", "café/1.png", "José/niño.png"])
def test_western_zip_names_need_no_key(tmp_path, encoding, name):
    assert unpacked_name(zip_with(tmp_path / "a.zip", name.encode(encoding))) == name
    assert bool(code_page_of_names(tmp_path / "a")) == (encoding == "cp437")


def test_json_as_python_writes_it(tmp_path):
    texts = ['a, NaN, "Infinity" \\', "\N{GRINNING FACE}", "\\ud800"]
    content = {"items": [math.nan, -math.inf, -1], "texts": [*texts, "cut \ud83d"]}
    (path := tmp_path / "a.json").write_text(json.dumps(content), encoding="utf-8")
    for read in (read_json(path), read_json_with_long_list(path, "items")):
        assert [str(float(number)) for number in read["items"][:]] == ["nan", "-inf", "-1.0"]
        assert read["texts"] == content["texts"]
    path.write_text(json.dumps({"items": content["texts"]}), encoding="utf-8")
    assert read_json_with_long_list(path, "items")["items"][:] == content["texts"]
    assert class_name(content["texts"][-1]) == "cut \N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{\n"a": [1,\n 2 3]}', "line 3, column 4"),
        (b'{\r\n"a": [1', "truncated at line 2"),
        (bytes(40), "only zero bytes"),
        (b"[" * 100_000, "nesting past"),
    ],
    ids=["comma", "truncated", "zeros", "deep"],
)
def test_broken_json_is_named_with_its_line(tmp_path, data, cause):
    (tmp_path / "a.json").write_bytes(data)
    with pytest.raises(UserError, match=rf"a\.json.*{cause}"):
        read_json_with_long_list(tmp_path / "a.json", "a")


def test_a_mistake_inside_json_is_named_with_its_line(tmp_path):
    (path := tmp_path / "a.json").write_bytes(b'{"a": [{}],\r\n"b": [{},\r\n{},\r\n{}]}')
    with (
        pytest.raises(UserError, match=r"'x' is missing \(line 3\)"),
        located_errors(path) as place,
    ):
        place.route = "b", 1
        read_json(path)["b"][1]["x"]


def test_label_maps_are_protobuf_text(tmp_path):
    text = """# item { id: 9 name: 'gone' }
    item { name: "/m/01" id: 1 display_name: "caf\\303\\251" }
    item: { id: 2, name: 'it\\'s', keypoints { id: 7 label: "nose" } frequency: RARE },
    """
    (path := tmp_path / "a.pbtxt").write_text(text, encoding="utf-8")
    assert read_label_map(path) == {1: "café", 2: "it's"}
    path.write_text("item {\n id: one\n}", encoding="utf-8")
    with pytest.raises(UserError, match=r"a\.pbtxt.*line 2"):
        read_label_map(path)
