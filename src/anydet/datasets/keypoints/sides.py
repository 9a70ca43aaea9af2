"""What the names of points say about their mirror image.

A wrong pair teaches a model wrong points, and a missing one only costs some augmentation. So a
name that is not understood leaves all the pairs unknown.
"""

import re
from collections.abc import Iterator, Sequence

Words = tuple[str, ...]

_SIDES = (
    *(("left", "right"), ("links", "rechts"), ("gauche", "droit"), ("gauche", "droite")),
    *(("izquierdo", "derecho"), ("izquierda", "derecha"), ("左", "右")),
)
_SHORT_SIDES = ("l", "r"), ("lt", "rt"), ("lft", "rgt")
# Parts that lie on a body's or a tool's axis, or that a mirror leaves what they are.
_UNSIDED = re.compile(
    "(head|tail|nose|snout|muzzle|beak|bill|mouth|lip|chin|jaw|forehead|crown|nape|throat|neck"
    "|withers|chest|breast|sternum|thorax|torso|trunk|body|belly|abdomen|navel|waist|pelvis|hips?"
    "|spine|back|rump|dorsal|caudal|anal|fin|wrist|palm|thumb|index|ring|pinky|little|fore|finger"
    "|cmc|mcp|[pd]?ip|tip|base|root|stem|apex|handle|cent(er|re|roid)|mid(dle)?|top|bottom|upper"
    "|lower|front|rear|of|the)+"
)
# Those whose numbers count along them. Other numbers may well count from left to right.
_CHAINS = re.compile("spine|tail|neck|thumb|finger|index|ring|pinky")


def _words(name: str) -> Words:
    """`LShoulder2` -> l, shoulder, 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return tuple(re.findall(r"\d+|[^\W\d_]+", spaced.casefold()))


def _mirrored(words: Words) -> Iterator[str]:
    """What the counterpart of a name could be, without separators."""
    whole = "".join(words)
    for one, other in (*_SIDES, *(pair[::-1] for pair in _SIDES)):
        if one in whole:
            yield whole.replace(one, other, 1)
    for one, other in (*_SHORT_SIDES, *(pair[::-1] for pair in _SHORT_SIDES)):
        for n, word in enumerate(words):
            before, after = "".join(words[:n]), "".join(words[n + 1 :])
            if word.startswith(one):  # as in l_eye, lsho and LF_paw
                yield before + other + word.removeprefix(one) + after
            if word.endswith(one):  # as in eyel and paw_FL
                yield before + word.removesuffix(one) + other + after


def _is_unsided(words: Words) -> bool:
    letters = "".join(word for word in words if not word.isdecimal())
    is_numbered = any(map(str.isdecimal, words))
    return bool(_UNSIDED.fullmatch(letters[:60]) and (not is_numbered or _CHAINS.search(letters)))


def _counterparts(names: Sequence[str]) -> list[set[int]]:
    words = list(map(_words, names))
    numbers = {"".join(own): n for n, own in enumerate(words)}
    return [{numbers[other] for other in _mirrored(own) if other in numbers} for own in words]


def name_sides(names: Sequence[str]) -> bool:
    """Whether any of these points is named for its side."""
    sides = {side for pair in _SIDES + _SHORT_SIDES for side in pair}
    return any(_counterparts(names)) or any(sides.intersection(_words(name)) for name in names)


def flips_by_name(names: Sequence[str]) -> tuple[int, ...] | None:
    """Each point's counterpart in a mirror, or None if the names do not tell them all."""
    flips = []
    for n, (name, others) in enumerate(zip(names, _counterparts(names), strict=True)):
        if len(others) > 1 or not (others or _is_unsided(_words(name))):
            return None
        flips.append(others.pop() if others else n)
    return tuple(flips) if all(flips[k] == j for j, k in enumerate(flips)) else None
