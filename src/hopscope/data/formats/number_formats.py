"""Render a spreadsheet cell as Excel displays it, from its value and its number format code.

openpyxl reads format codes but doesn't apply them. This module applies the common ones: fixed decimals, zero padding,
thousands separators, percentages, currency and other literals, fractions, dates and times.
"""

import calendar
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction

# Excel shows these built-in formats, and those marked as system formats, according to the viewer's locale.
_LOCALE_DEPENDENT = re.compile(r"mm-dd-yy|m/d/yy h:mm|\[\$-(?:F[48]00|x-sys\w+)\].*", re.IGNORECASE)
_TOKEN = re.compile(
    r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|General|AM/PM|y+|m+|d+|h+|s+'
    r"|(?:[#0]+ +)?\?+/(?:\?+|[1-9]\d*)|[#0][#0,]*(?:\.[#0]*)?|.",
    re.IGNORECASE | re.DOTALL,
)
_DIGITS = re.compile(r"([#0,]*[#0])(?:\.([#0]*))?")
_FRACTION = re.compile(r"([#0]+ +)?\?+/(\?+|\d+)")
_COLOR = re.compile(r"\[(?:black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.IGNORECASE)
_SIGNIFICANT_DIGITS = 15  # Excel's precision


class UnsupportedFormatError(Exception):
    """The displayed text depends on the viewer's locale, or the format code uses a feature that isn't implemented."""


def render_cell(value: float | date | time | timedelta, format_code: str) -> str:
    """Apply a number format.

    Args:
        value: The cell's value, as openpyxl reads it.
        format_code: Such as `0.0%`, `"$"#,##0`, `# ?/?` or `h:mm`.

    Returns:
        The displayed text, with a period as the decimal separator and English names of months and days.

    Raises:
        UnsupportedFormatError: If the text can't be determined.
    """
    if _LOCALE_DEPENDENT.fullmatch(format_code):
        raise UnsupportedFormatError
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format_code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if not isinstance(value, int | float):
        return _render_datetime(value, sections[0]).strip()
    # The sections are for positive numbers, negative numbers and zero.
    if value == 0 and len(sections) > 2:
        return _render_number(0, sections[2])
    if value < 0 and len(sections) > 1:
        return _render_number(-value, sections[1])
    return ("-" if value < 0 else "") + _render_number(abs(value), sections[0])


def _render_number(magnitude: float, tokens: list[str]) -> str:
    number = Decimal(f"{magnitude:.{_SIGNIFICANT_DIGITS}g}") * 100 ** tokens.count("%")
    parts = []
    number_count = 0
    for token in tokens:
        digits = _DIGITS.fullmatch(token)
        fraction = _FRACTION.fullmatch(token)
        if digits:
            parts.append(_render_digits(number, digits[1], digits[2] or ""))
        elif fraction:
            parts.append(_render_fraction(number, bool(fraction[1]), fraction[2]))
        elif token.lower() == "general" or token == "@":
            parts.append(f"{number.normalize():f}")
        else:
            parts.append(_render_literal(token))
            continue
        number_count += 1
    if number_count > 1:  # digits that are spread over several groups, as in a phone number
        raise UnsupportedFormatError
    return "".join(parts).strip()


def _render_digits(number: Decimal, integer_code: str, decimals_code: str) -> str:
    with localcontext(rounding=ROUND_HALF_UP):
        integer, _, decimals = f"{number:.{len(decimals_code)}f}".partition(".")
    integer = integer.lstrip("0").zfill(integer_code.count("0"))
    if "," in integer_code:
        integer = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", integer)
    decimals = decimals.rstrip("0").ljust(decimals_code.count("0"), "0")
    return f"{integer}.{decimals}" if decimals else integer


def _render_fraction(number: Decimal, is_mixed: bool, denominator_code: str) -> str:
    if denominator_code.isdecimal():
        denominator = int(denominator_code)
        numerator = round(number * denominator)
    else:
        numerator, denominator = Fraction(number).limit_denominator(10 ** len(denominator_code) - 1).as_integer_ratio()
    if not is_mixed:
        return f"{numerator}/{denominator}"
    whole, numerator = divmod(numerator, denominator)
    if not numerator:
        return str(whole)
    return f"{whole} {numerator}/{denominator}" if whole else f"{numerator}/{denominator}"


def _render_datetime(value: date | time | timedelta, tokens: list[str]) -> str:
    moment = _to_datetime(value)
    codes = [token.lower() for token in tokens]
    hour = (moment.hour % 12 or 12) if "am/pm" in codes else moment.hour
    numbers = {"d": moment.day, "h": hour, "s": moment.second}
    names = {
        "am/pm": "AM" if moment.hour < 12 else "PM",
        "yy": f"{moment.year % 100:02}",
        "yyyy": str(moment.year),
        "mmm": calendar.month_abbr[moment.month],
        "mmmm": calendar.month_name[moment.month],
        "ddd": calendar.day_abbr[moment.weekday()],
        "dddd": calendar.day_name[moment.weekday()],
    }
    parts = []
    for index, code in enumerate(codes):
        if code in names:
            parts.append(names[code])
        elif code in ("m", "mm"):
            parts.append(str(moment.minute if _is_minute_code(codes, index) else moment.month).zfill(len(code)))
        elif code in ("d", "dd", "h", "hh", "s", "ss"):
            parts.append(str(numbers[code[0]]).zfill(len(code)))
        elif code in ("[h]", "[hh]") and isinstance(value, timedelta):
            parts.append(str(value // timedelta(hours=1)).zfill(len(code) - 2))
        else:
            parts.append(_render_literal(tokens[index]))
    return "".join(parts)


def _to_datetime(value: date | time | timedelta) -> datetime:
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    if isinstance(value, time):
        return datetime.combine(date.min, value)
    if value < timedelta():
        raise UnsupportedFormatError
    return datetime.min + value


def _is_minute_code(codes: list[str], index: int) -> bool:
    """Return whether the `m` at `index` follows an hour or precedes a second. Otherwise it is the month."""
    previous = next((code for code in reversed(codes[:index]) if re.match(r"\[?[ymdhs]", code)), "")
    following = next((code for code in codes[index + 1 :] if re.match("[ymdhs]", code)), "")
    return previous.lstrip("[").startswith("h") or following.startswith("s")


def _render_literal(token: str) -> str:
    if token.startswith('"'):
        return token[1:-1]
    if token.startswith("\\"):
        return token[1:]
    if token.startswith("[$"):  # a currency symbol and a locale id
        return token[2:-1].partition("-")[0]
    if token[0] in "_*?" or _COLOR.fullmatch(token):  # alignment and color
        return ""
    if len(token) > 1 or (token.isascii() and token.isalnum()):
        raise UnsupportedFormatError
    return token
