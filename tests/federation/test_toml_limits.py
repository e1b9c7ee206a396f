import tomllib

import pytest

from mpcfed.errors import InputError
from mpcfed.federation.files import read_toml
from mpcfed.federation.setup import read_card

ABUSES = {
    "a long key": (lambda: "a." * 20_000 + "a = 1", "16 parts"),
    "a long key in quotes": (lambda: "\"a\" . 'é=#' .\t" * 10_000 + "a = 1", "16 parts"),
    "a long heading": (lambda: "[[" + "a." * 20_000 + "a]]", "16 parts"),
    "a long key after text": (lambda: 'b = {c = """\\"x"""", ' + "a." * 17 + "a = 1}", "16 parts"),
    "deep lists": (lambda: "a = " + "[\n" * 20_000, "16 levels"),
    "deep tables": (lambda: "a = " + "{a = " * 20_000, "16 levels"),
    "a long number": (lambda: "a = " + "9" * 5000, "1,000 characters"),
    "a long hexadecimal number": (lambda: "a = 0x" + "f" * 5000, "1,000 characters"),
    "many tables": (lambda: "".join(f"[k{n}.a.a.a.a]\n" for n in range(50_000)), "250,000 keys"),
    "many values": (lambda: "a = [" + "1," * 2_000_001 + "]", "2,000,000"),
    "many lines": (lambda: "\n" * 2_000_001, "2,000,000"),
}


@pytest.mark.parametrize("abuse", ABUSES)
def test_an_abuse_is_refused_before_the_parser_sees_it(tmp_path, monkeypatch, abuse):
    text, limit = ABUSES[abuse]
    (tmp_path / "a.card").write_text(text(), "utf-8")
    monkeypatch.delattr(tomllib, "loads")
    with pytest.raises(InputError, match=f"a.card holds .*the limit of {limit}"):
        read_card(tmp_path / "a.card")


def test_text_and_comments_may_hold_anything(tmp_path):
    odd = "a.[{" * 50 + "9" * 2000
    lines = [
        f'a = "\\"{odd}"',
        f"b = '{odd}' # {odd}",
        f'c = """\n"{odd}"""',
        f"d = '''\n'{odd}'''",
    ]
    lines.append(f"e = {[0.5] * 50}\n" + "f." * 15 + "f = 1.5")
    (tmp_path / "site.toml").write_text("\n".join(lines))
    assert read_toml(tmp_path / "site.toml") == tomllib.loads("\n".join(lines))


def test_a_message_about_a_file_stays_short(tmp_path):
    keys = "".join(f"key{n} = 1\n" for n in range(5000))
    (tmp_path / "a.card").write_text(f"'{'x' * 100_000}' = 1\n{keys}")
    with pytest.raises(InputError, match="and 4,953 more problems") as caught:
        read_card(tmp_path / "a.card")
    assert len(str(caught.value)) < 20_000
