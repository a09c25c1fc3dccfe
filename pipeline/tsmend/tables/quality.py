"""Quality codes, graded as marks.

Zero is good in one convention and bad in another, so the scheme is a setting. A code outside it is graded UNKNOWN:
a file reader refuses it, and in a stream `marks_from` lets the value pass as a suspect.
"""

import re
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from tsmend.readings import Mark, marks_of
from tsmend.tables.mapping import Mapping

UNKNOWN = 255
"""The grade of a code that the scheme lacks. The other grades are Mark.GOOD, Mark.FLAGGED and Mark.UNSURE."""

_GOOD, _BAD, _UNSURE = int(Mark.GOOD), int(Mark.FLAGGED), int(Mark.UNSURE)
_LISTED = {
    "boolean": {0: _GOOD, 1: _BAD},
    "qartod": {1: _GOOD, 2: _GOOD, 3: _BAD, 4: _BAD, 9: _BAD},
    "sparkplug": {192: _GOOD, 0: _BAD, 64: _UNSURE, 500: _BAD},
}
_UA_SEVERITY = np.array([_GOOD, _UNSURE, _BAD, _BAD], np.uint8)  # bits 30 and 31; 11 is reserved, and not usable
_DA_QUALITY = np.array([_BAD, _UNSURE, UNKNOWN, _GOOD], np.uint8)  # QQ of the low byte, QQSSSSLL
_STALE = 500  # Sparkplug's; as an OPC DA code its low byte would read as good
_NO_CODE = ("", "nan", "null", "none", "na", "n/a")
_BOOLEAN_WORDS = dict.fromkeys(("false", "f", "no", "n"), _GOOD) | dict.fromkeys(("true", "t", "yes", "y"), _BAD)
_OPC_PREFIXES = {"good": _GOOD, "uncertain": _UNSURE, "bad": _BAD, "stale": _BAD}
_UA_TEXT = re.compile(r".*\((0x[0-9a-f]{1,8})\)", re.DOTALL)  # Telegraf's: a sentence, a name, then the code


def grade_numbers(codes: NDArray[np.float64], mapping: Mapping) -> NDArray[np.uint8]:
    """Grades numeric codes of any shape. NaN is no code, which is good."""
    grades = _by_own_codes(codes, mapping) if mapping.has_own_codes else _by_scheme(codes, mapping.quality)
    grades[np.isnan(codes)] = _GOOD
    return grades


def grade(codes: Sequence[Hashable], mapping: Mapping) -> NDArray[np.uint8]:
    """Grades codes of any type: None, booleans, numbers, numbers as text, and words."""
    grades = {code: _grade_one(code, mapping) for code in set(codes)}
    return np.fromiter(map(grades.__getitem__, codes), np.uint8, len(codes))


def worse(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The grade of points that have two codes."""
    return np.where((first == _BAD) | (second == _BAD), np.uint8(_BAD), np.maximum(first, second))


def marks_from(values: NDArray[np.float64], grades: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Marks for points that were all reported. `grades` broadcasts against `values`."""
    marks = marks_of(values, grades == _BAD)
    marks[(grades >= _UNSURE) & (marks == _GOOD)] = _UNSURE
    return marks


def _by_scheme(codes: NDArray[np.float64], scheme: str) -> NDArray[np.uint8]:
    if scheme in _LISTED:
        grades = np.full(codes.shape, UNKNOWN, np.uint8)
        for code, its_grade in _LISTED[scheme].items():
            grades[codes == code] = its_grade
        return grades
    bits = 32 if scheme == "opc-ua" else 16
    fits = (codes >= -(2 ** (bits - 1))) & (codes < 2**bits) & (codes == np.floor(codes))  # signed or unsigned
    words = np.where(fits, codes, 0).astype(np.int64)
    if scheme == "opc-ua":
        grades = _UA_SEVERITY[(words >> 30) & 3]
    else:
        grades = np.where(words == _STALE, np.uint8(_BAD), _DA_QUALITY[(words >> 6) & 3])
    return np.where(fits, grades, np.uint8(UNKNOWN))


def _by_own_codes(codes: NDArray[np.float64], mapping: Mapping) -> NDArray[np.uint8]:
    bad = np.isin(codes, [number for code in mapping.bad_codes if (number := _number(code)) is not None])
    if mapping.bad_below is not None:
        bad |= codes < min(mapping.bad_below, float(np.float32(mapping.bad_below)))
    if mapping.bad_above is not None:
        bad |= codes > max(mapping.bad_above, float(np.float32(mapping.bad_above)))
    return np.where(bad, np.uint8(_BAD), np.uint8(_GOOD))


def _grade_one(code: Hashable, mapping: Mapping) -> int:
    word = str(code).strip().casefold()
    if code is not None and word in (bad.casefold() for bad in mapping.bad_codes):
        return _BAD
    if word in _NO_CODE:
        return _GOOD
    if word in _BOOLEAN_WORDS and mapping.quality != "boolean":
        return UNKNOWN
    if (mapping.quality == "opc-ua" or mapping.has_own_codes) and (text := _UA_TEXT.fullmatch(word)):
        word = text[1]
    if (number := _number(word)) is not None:
        return int(grade_numbers(np.array([number]), mapping)[0])
    if mapping.has_own_codes:
        return _GOOD if mapping.bad_codes else UNKNOWN
    if mapping.quality == "boolean":
        return _BOOLEAN_WORDS.get(word, UNKNOWN)
    named = (its_grade for prefix, its_grade in _OPC_PREFIXES.items() if word.removeprefix("status").startswith(prefix))
    return UNKNOWN if mapping.quality == "qartod" else next(named, UNKNOWN)


def _number(code: str) -> float | None:
    word = code.casefold()
    try:
        return float.fromhex(word) if word.startswith("0x") else float({"true": 1, "false": 0}.get(word, word))
    except ValueError, OverflowError:
        return None
