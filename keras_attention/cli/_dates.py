"""The demo's task: dates written in many ways, and their ISO 8601 form."""

import datetime
import random

_FIRST, _LAST = datetime.date(1950, 1, 1), datetime.date(2049, 12, 31)
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_FORMATS = (
    "{day} {name} {year}",
    "{day} {name:.3} {year}",
    "{name} {day}, {year}",
    "{name:.3} {nth} {year}",
    "{weekday}, {day} {name} {year}",
    "{weekday:.3}, {name:.3} {day}, {year}",
    "the {nth} of {name}, {year}",
    "{day:02}.{month:02}.{year}",
    "{month}/{day}/{year}",
    "{year}/{month}/{day}",
    "{day:02}-{name:.3}-{year}",
)


def date_pairs(count: int, seed: int) -> list[tuple[str, str]]:
    """`count` different dates, so that any part of them is unseen in the rest."""
    generator = random.Random(seed)
    days = generator.sample(range(_FIRST.toordinal(), _LAST.toordinal() + 1), count)
    dates = map(datetime.date.fromordinal, days)
    return [(_write(date, generator), date.isoformat()) for date in dates]


def _write(date: datetime.date, generator: random.Random) -> str:
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(
        date.day % 20 if date.day < 30 else date.day % 10, "th"
    )
    text = generator.choice(_FORMATS).format(
        year=date.year,
        month=date.month,
        day=date.day,
        nth=f"{date.day}{suffix}",
        name=_MONTHS[date.month - 1],
        weekday=_WEEKDAYS[date.weekday()],
    )
    return generator.choices((text, text.lower(), text.upper()), (4, 1, 1))[0]
