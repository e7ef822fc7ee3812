"""The spelling of a resource's URI that policies see."""

import fnmatch
import itertools

import pytest

from parapet.errors import Refusal
from parapet.values import uris


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ("Users://B%6Fb/Notes%2520A?x=1#y", "users://bob/Notes A"),
        ("file://localhost/etc//passwd", "file:///etc/passwd"),
        ("file:/etc/passwd", "file:///etc/passwd"),
        ("HTTPS://me@Example.com:443\\a", "https://example.com/a"),
        ("users://Bo B", "users://bo b"),
        ("docs://a/.env..", "docs://a/.env.."),
        ("urn:isbn:X1", "urn:isbn:X1"),
    ],
)
def test_spellings_have_one_form(given, seen):
    assert uris.arguments(given)["uri"] == seen and uris.is_normal([seen])


@pytest.mark.parametrize(
    ("uri", "segments"),
    [
        ("users://Al%2Fbo/x:y/A%20b/", ["Al/bo", "x:y", "A b"]),
        ("file:///home/al", ["home", "al"]),
        ("URN:user:Al/bo", ["user", "Al/bo"]),
        ("users:al:bo", ["al:bo"]),
        ("users://", []),
    ],
)
def test_the_segments_are_as_a_function_gets_them(uri, segments):
    found = uris.arguments(uri + "?q=%41/b")
    assert (found["segments"], found["query"]) == (dict(zip("123", segments, strict=False)), "q=A/b")


@pytest.mark.parametrize(
    "uri",
    [
        "a://b/../c",
        "a://../c",
        "a://b/%2e",
        "a://b%5C%252E.%5Cc",
        "a://b/.\t./c",
        " a://b",
        "a://%2525252541",
    ],
)
def test_what_servers_resolve_differently_is_refused(uri):
    with pytest.raises(Refusal):
        uris.arguments(uri)


def test_two_patterns_overlap_if_some_text_matches_both():
    def words(letters, longest):
        return [
            "".join(each) for size in range(longest + 1) for each in itertools.product(letters, repeat=size)
        ]

    matched = {pattern: set(fnmatch.filter(words("ab", 6), pattern)) for pattern in words("ab*", 3)}
    for one, other in itertools.product(matched, repeat=2):
        assert uris.overlap(one.split("*"), other.split("*")) == bool(matched[one] & matched[other])
