import pytest

from tss_ray.errors import InputError
from tss_ray.text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_short_text_with_a_few_accents_is_never_misread(encoding):
    for word in ("é", "30°", "±30°", "ñandú", "ÄÖÜß", "œuf €", "\xa0\xa0x", "coding: latin-1 é"):
        for text in (f"{word}\ndog\n", f"ant\n{word}", f"path,label\r{word}.png,1\r"):
            assert decode_text(text.encode(encoding), "it") == text


# The last is under ten bytes, too few to tell UTF-16 without its byte order mark.
@pytest.mark.parametrize(
    "content",
    [
        b"\x00\x01",
        b"cat\n" * 100 + b"\0",
        "猫、\n犬\n".encode("shift_jis"),
        "a\nb\n".encode("utf-32"),
        "a\né".encode("utf-16-le"),
    ],
)
def test_other_bytes_are_refused(content):
    with pytest.raises(InputError, match=r"names\.txt is not text in UTF-8"):
        decode_text(content, "names.txt")
