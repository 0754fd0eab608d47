"""What a field's name suggests about its values. The values have the last word."""

import re

_CODE_WORDS = {"id", "ids", "key", "code", "zip", "zipcode", "postcode", "sku", "uid", "uuid"}
_CODE_WORDS |= {"type", "category", "cat", "tract", "region", "district"}
_THING = "user|customer|client|account|member|item|product|movie|store|shop|brand|city|country|ad"
_AMOUNT_WORDS = {"time", "date", "year", "price", "cost", "amount", "count", "total", "distance"}
_AMOUNT_WORDS |= {"income", "population", "length", "age"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created", "updated"}
_UNIT_WORDS = {
    "seconds": {"s", "sec", "secs", "seconds"},
    "milliseconds": {"ms", "millis", "milliseconds"},
    "microseconds": {"us", "micros", "microseconds"},
    "nanoseconds": {"ns", "nanos", "nanoseconds"},
}


def is_named_code(key: str) -> bool:
    words = _words_in(key) or [""]
    is_thing = re.fullmatch(f"({_THING})(id)?", "".join(words)) is not None
    # As in `order_no` and `Flight Nr.`, but not in `NO` and `NO2`, which are gases.
    is_number = len(words) > 1 and words[-1] in ("no", "nr") and not key[-1].isdigit()
    starts_so = words[0] in ("id", "zip") and not is_named_amount(key)
    return is_thing or is_number or starts_so or words[-1] in _CODE_WORDS


def is_named_amount(key: str) -> bool:
    return not _AMOUNT_WORDS.isdisjoint(_words_in(key))


def is_named_time(key: str, unit: str = "seconds") -> bool:
    """As `created_at` is, or `timestamp_ms` for that unit."""
    words = [word for word in _words_in(key) if word not in {"utc", "unix", *_UNIT_WORDS[unit]}]
    return bool(words) and words[-1] in _TIME_WORDS


def is_named_date(key: str) -> bool:
    words = _words_in(key)
    is_date = not {"date", "datetime", "dob", "birthdate", "timestamp"}.isdisjoint(words)
    return (is_date and words[-2:] != ["to", "date"]) or words in (["day"], ["time"])


def _words_in(key: str) -> list[str]:
    """Those of `movie_id`, `movieId`, `MovieID` and `movie id 2`."""
    return [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", key)]
