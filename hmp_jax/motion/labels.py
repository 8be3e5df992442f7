"""Parsing a marker's label into side, landmark and qualifier.

A label is a sequence of morphemes from `conventions.json`, with or without separators. So `LWRI`,
`L.Wrist.Lat` and `L_RSP` all have the side "left" and the landmark "wrist".
"""

import functools
import re
from collections import defaultdict
from typing import NamedTuple

from hmp_jax.motion.names import CONVENTIONS, split_name, translate_name

# Limits on the part of a label that is parsed, which bound the time for any input.
_MAX_WORD_COUNT = 8
_MAX_LETTER_COUNT = 48
_MAX_MORPHEME_COUNT = 5  # more would also spell words of other languages
_SIDE_LETTERS = {"l": "left", "r": "right"}
_REAR = re.compile(r"(?<![a-z])rear|Rear|(?<![A-Z])REAR")  # `split_name` reads it as the right ear


class Label(NamedTuple):
    """The meaning of a label. A field that the label does not specify is ""."""

    side: str
    landmark: str = ""
    qualifier: str = ""  # the position on the landmark, such as "lateral"
    number: str = ""
    is_marker: bool = False  # abbreviated or tagged, which the joints of a rig are not
    text: str = ""  # the parsed characters, without the side


class _Morpheme(NamedTuple):
    text: str
    landmark: str = ""
    qualifier: str = ""
    is_abbreviated: bool = False


def _list_abbreviations(word: str) -> set[str]:
    """Returns the prefixes of `word`, with and without its inner vowels: "wri", "wrst" and more."""
    consonants = re.sub(r"(.)\1", r"\1", word[0] + re.sub("[aeiou]", "", word[1:]))
    prefixes = {form[:end] for form in (word, consonants) for end in range(3, len(form) + 1)}
    return prefixes | {consonants}


def _build_lexicon() -> dict[str, _Morpheme]:
    """Returns every morpheme by its text. An ambiguous abbreviation is omitted."""
    meanings = defaultdict(set)
    for meaning, words in CONVENTIONS["landmarks"].items():
        for word in words.split():
            # Two letters suffice only for a joint of a limb, as in `L.TO` and `RKN`.
            initials = {word[:2]} if word in CONVENTIONS["joints"] else set()
            for abbreviation in _list_abbreviations(word) | initials:
                meanings[abbreviation].add(meaning)
    lexicon = {}
    for text, candidates in meanings.items():
        if len(candidates) == 1 and len(text) > 1:
            landmark, _, qualifier = candidates.pop().partition(".")
            lexicon[text] = _Morpheme(text, landmark, qualifier, is_abbreviated=True)
    for table in ("landmarks", "codes"):
        for meaning, words in CONVENTIONS[table].items():
            landmark, _, qualifier = meaning.partition(".")
            lexicon |= {word: _Morpheme(word, landmark, qualifier) for word in words.split()}
    for qualifier, words in CONVENTIONS["qualifiers"].items():
        lexicon |= {word: _Morpheme(word, qualifier=qualifier) for word in words.split()}
    return lexicon


_LEXICON = _build_lexicon()


@functools.lru_cache(maxsize=4096)
def _split_morphemes(text: str) -> tuple[_Morpheme, ...] | None:
    """Returns the fewest morphemes that spell `text`, or None if there are none."""
    if not text:
        return ()
    splits = []
    for end in range(len(text), 0, -1):
        prefix = text[:end]
        morpheme = _Morpheme(prefix) if prefix.isdigit() else _LEXICON.get(prefix)
        if morpheme and (rest := _split_morphemes(text[end:])) is not None:
            splits.append((morpheme, *rest))
    return min(splits, key=len, default=None)


def _parse_text(side: str, text: str, words: tuple[str, ...]) -> tuple[int, Label] | None:
    """Returns the morpheme count and the label that `text` spells, if it names a landmark."""
    morphemes = _split_morphemes(text) or ()
    landmarks = [morpheme for morpheme in morphemes if morpheme.landmark]
    if not landmarks or len(morphemes) > _MAX_MORPHEME_COUNT:
        return None
    # Two letters occur in words of any language, so only single letters may be joined to them.
    for short_text in (morpheme.text for morpheme in landmarks if len(morpheme.text) == 2):
        is_delimited = any(re.fullmatch(f".?.?{short_text}.?", word) for word in words)
        if short_text.isalpha() and not is_delimited:
            return None
    # The last landmark is the most specific, except in "metatarsal head" and "fibula head".
    landmark = next((item for item in landmarks[::-1] if item.landmark != "head"), landmarks[0])
    qualifiers = [morpheme.qualifier for morpheme in morphemes if morpheme.qualifier]
    positions = [qualifier for qualifier in qualifiers if qualifier != "marker"]
    numbers = [morpheme.text for morpheme in morphemes if morpheme.text.isdigit()]
    label = Label(
        side,
        landmark.landmark,
        positions[-1] if positions else "",
        numbers[-1] if numbers else "",
        landmark.is_abbreviated or "marker" in qualifiers,
        text,
    )
    return len(morphemes), label


def _parse_words(side: str, words: tuple[str, ...]) -> Label | None:
    """Returns the simplest reading of `words`. Without a `side`, an outer letter may be one."""
    text = "".join(words)
    if len(text) > _MAX_LETTER_COUNT:
        return None
    readings = [(0, side, text)]  # the number of morphemes that the side takes, the side, the rest
    if not side and text[0] in _SIDE_LETTERS:
        readings.insert(0, (1, _SIDE_LETTERS[text[0]], text[1:]))
    if not side and text[-1] in _SIDE_LETTERS:
        readings.insert(-1, (1, _SIDE_LETTERS[text[-1]], text[:-1]))
    results = [
        (result[0] + side_count, result[1])
        for side_count, reading_side, rest in readings
        if (result := _parse_text(reading_side, rest, words))
    ]
    return min(results, key=lambda result: result[0])[1] if results else None


@functools.lru_cache(maxsize=4096)
def parse_label(name: str) -> Label:
    """Returns the meaning of `name`. Leading words, such as a person's name, are ignored."""
    side, words = split_name(_REAR.sub("Back", translate_name(name)))
    words = words[-_MAX_WORD_COUNT:]
    labels = [label for start in range(len(words)) if (label := _parse_words(side, words[start:]))]
    return next((label for label in labels if label.side), labels[0] if labels else Label(side))
