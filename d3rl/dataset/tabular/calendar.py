"""The facts about dates that the table reader and an exported policy share."""

DAY = 86_400
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
FIRST_WEEKDAY = 3  # 1 January 1970 was a Thursday
ORDERS = ("mdy", "dmy", "ymd")
FIRST_SHORT_YEAR = 69  # as in POSIX, 69 is 1969 and 68 is 2068

_SPELLINGS = (
    "january januar",
    "february februar",
    "march märz mrz",
    "april",
    "may mai",
    "june juni",
    "july juli",
    "august",
    "september sept",
    "october oktober",
    "november",
    "december dezember",
)
# The number of each month, by its English and German names and their abbreviations.
MONTHS = {
    spelling: number
    for number, names in enumerate(_SPELLINGS, 1)
    for name in names.split()
    for spelling in (name, name[:3])
}


def full_year(year: int) -> int:
    """Return the year that a number of two or four digits means."""
    return year if year >= 100 else year + (1900 if year >= FIRST_SHORT_YEAR else 2000)
