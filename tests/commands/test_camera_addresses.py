"""A camera's address reaches FFmpeg as it was meant, and nothing shows or stores its password."""

import random
import subprocess
import sys
import traceback
from urllib.parse import unquote, urlsplit

import pytest

import anydet
from anydet.base.redaction import withhold
from anydet.cli.main import run_command
from anydet.config.compose import Composer
from anydet.config.overrides import overrides_from, prepare_override
from anydet.config.stored_run import write_config, write_overrides
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.addresses import Address

SIGNS = [*"@:/?#%=, '\"\\&;[]{}+é", "${", "%40", "a.b", "12"]
HOSTS = ["10.0.0.5", "10.0.0.5:554", "door.local:8554", "door", "[::1]:554"]


@pytest.fixture(autouse=True)
def nothing_withheld_afterwards():
    yield
    withhold([])


def passwords(count):
    chance = random.Random(0)
    return ["qq".join(chance.choices(SIGNS, k=chance.randint(1, 6))) + "qq" for _ in range(count)]


@pytest.mark.parametrize("host", HOSTS)
def test_any_password_before_the_host_is_found(host):
    for password in passwords(400):
        address = Address.parse(f"rtsp://admin:{password}@{host}/live?channel=1")
        assert str(address) == f"rtsp://{host}/***" and "qq" not in repr(address), password
        sent = urlsplit(address.spellings()[-1])
        assert unquote(sent.password) == password and sent.netloc.endswith(f"@{host}")
        assert (sent.username, sent.path, sent.query) == ("admin", "/live", "channel=1")


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("login", ["", "admin:p@ss@"])
@pytest.mark.parametrize("path", ["/s?usr=a&pwd={}&b=1", "/user=a_password={}_channel=1"])
def test_any_password_after_the_host_is_hidden(host, login, path):
    for password in passwords(100):
        assert str(Address.parse(f"rtsp://{login}{host}{path.format(password)}")) == (
            f"rtsp://{host}/***"
        )


def test_an_escaped_password_is_tried_first_as_such():
    assert Address.parse("rtsp://a:b%40c@door/").spellings() == [
        "rtsp://a:b%40c@door/",
        "rtsp://a:b%2540c@door/",
    ]


def stored(folder, override):
    overrides = [prepare_override(override, False)]
    config, _, withheld = Composer("predict").composed(overrides)
    withhold(withheld)
    write_overrides(folder, overrides)
    write_config(folder, config)
    texts = [file.read_text("utf-8") for file in folder.rglob("*.yaml")]
    assert len(texts) == 2
    return config["source"], texts


def test_an_address_passes_hydra_as_typed_and_is_stored_without_its_password(tmp_path):
    for password in ("qq".join(SIGNS), "qq\\${a}\\'qq"):
        for address in (f"rtsp://a:{password}@10.0.0.5/b", f"http://10.0.0.5/?pwd={password}"):
            for override in (f"source={address}", *overrides_from({"source": address})):
                source, texts = stored(tmp_path, override)
                assert source == address
                assert all("qq" not in text and "://10.0.0.5/***" in text for text in texts)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("${oc.env:CAMERA}", None),
        ("rtsp://admin:${oc.env:PASSWORD}@door:554/live", None),
        ("rtsp://door/user=admin&password=${oc.env:PASSWORD}&channel=1", None),
        ("rtsps://door:7441/${oc.env:PASSWORD}", None),
        ("rtsp://${oc.env:PASSWORD}:qq@door/live", "rtsp://door/***"),
        ("rtsp://a:${oc.env:PASSWORD}@door/password=qq", "rtsp://door/***"),
        ("${oc.env:UNSET_CAMERA,rtsp://a:qq@door/live}", "***"),
    ],
)
def test_an_address_is_stored_whole_if_a_variable_holds_its_password(
    tmp_path, monkeypatch, written, kept
):
    monkeypatch.setenv("CAMERA", "rtsp://admin:qq/@, qq@door/live")
    monkeypatch.setenv("PASSWORD", "qq@")
    source, texts = stored(tmp_path, f"source={written}")
    assert "qq" in source and all("qq" not in x and (kept or written) in x for x in texts)


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        ("predict", ["source=rtsp://a:qq", "qq@127.0.0.1/b"], "put it in quotes"),
        ("predict", ["source=rtsp:/a:qq@127.0.0.1/b"], "is not of the form"),
        ("predict", ["source=me:qq@127.0.0.1/b"], "is not of the form"),
        ("predict", ["source=ftp://a:q/qq@127.0.0.1/b"], "It reads rtsp://"),
        ("predict", ["source=rtsp://127.0.0.1/***"], "Give the whole address"),
        ("predict", ["rtsp://a:qq qq@127.0.0.1/b"], "goes in predict's source"),
        ("predict", ["-m", "source=photos,rtsp://a:qq@127.0.0.1/b"], "in a variable"),
        ("train", ["source=rtsp://a:qq@127.0.0.1/qq"], "source is not a setting"),
        ("label", ["make=selection", "count=1", "source=rtsp://127.0.0.1/qq"], "only predict"),
    ],
)
def test_a_mistake_does_not_repeat_the_address(cli, command, arguments, cause):
    model = ["checkpoint=absent.ckpt"] if command == "predict" else []
    error = cli.refused(command, model, arguments)
    assert cause in error and "qq" not in error and not list(cli.folder.iterdir())


def test_nor_does_a_traceback_or_the_printed_config(capsys):
    keys = ["source=rtsp://a:qq@127.0.0.1/qq"]
    with pytest.raises(UserError) as caught:
        anydet.train(keys)
    assert "qq" not in "".join(traceback.format_exception(caught.value))
    run_command("predict", [*keys, "--cfg", "all"])
    assert "source: rtsp://127.0.0.1/***" in (text := capsys.readouterr().out) and "qq" not in text


@pytest.fixture
def own_config(tmp_path):
    folder = tmp_path / "own"
    folder.mkdir()
    text = "defaults: [predict, _self_]\ncheckpoint: absent.ckpt\nsource: rtsp://a:qq@127.0.0.1/b\n"
    (folder / "door.yaml").write_text(text, "utf-8")
    return ["--config-dir", str(folder), "--config-name", "door"]


@pytest.mark.parametrize("flags", ["--cfg job", "--cfg all --resolve", "--info config", "--help"])
def test_an_address_in_a_config_file_is_printed_without_its_password(own_config, flags):
    # In a process of its own, since Hydra prints these by setting up logging for good.
    line = [sys.executable, "-m", "anydet", "predict", *own_config, *flags.split()]
    text = subprocess.check_output(line, encoding="utf-8", stderr=subprocess.STDOUT)
    assert "rtsp://127.0.0.1/***" in text and ":qq" not in text


@pytest.mark.parametrize("source", ["${oc.env:CAMERA}", "rtsp://a:${oc.env:PASSWORD}@127.0.0.1/b"])
def test_resolving_a_variable_prints_no_password(capsys, monkeypatch, source):
    monkeypatch.setenv("CAMERA", "rtsp://a:qq@127.0.0.1/b")
    monkeypatch.setenv("PASSWORD", "qq")
    run_command("predict", [f"source={source}", "--cfg", "all", "--resolve"])
    assert "rtsp://127.0.0.1/***" in (text := capsys.readouterr().out) and ":qq" not in text


def test_a_sweep_refuses_a_password_in_a_config_file_before_it_writes(cli, own_config):
    error = cli.refused("predict", own_config, ["-m", "frame_stride=1,2"])
    assert "in a variable" in error and "qq" not in error
    assert {path.name for path in cli.folder.iterdir()} <= {"own"}
