"""What a column's name says of its role in a log."""

from ffmcli.tables.guessing import QUANTITY_WORDS
from ffmcli.util.names import words_of


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ID_ENDINGS = "id", "uid", "uuid", "guid", "key", "no", "nr", "num", "number", "code", "hash", "idx"
PEOPLE = word_set(
    "user usr uid customer cust client member visitor account household buyer shopper reader "
    "listener viewer player person subscriber reviewer student learner guest consumer"
)
# One person has many of these, so lists for them are seldom what is wanted.
PURCHASES = word_set("order invoice transaction txn receipt basket cart purchase checkout")
DETAILS = QUANTITY_WORDS | word_set(
    "rating ratings stars score quantity qty count discount hour weekday month year day week "
    "position rank age gender sex country city region state zip zipcode postcode language type"
)
TIME_WORDS = word_set("time timestamp tstamp ts date datetime epoch unixtime when")
TIME_QUALIFIERS = word_set("event unix utc at ms stamp")
ACTIONS = word_set(
    "created order purchase click view visit transaction invoice review rating interaction action"
)
POSITIONS = word_set("position pos seq sequence step")
PERIODS = {"day": 31, "week": 53}  # with the most values of one that starts again


def subject(name: str) -> str:
    """The last word but for an ending such as id: "user" for userId and for app_user_no."""
    words = words_of(name) or [""]
    if len(words) > 1 and words[-1] in ID_ENDINGS:
        return words[-2]
    stem = words[-1].removesuffix("id")
    return stem if stem in PEOPLE | PURCHASES else words[-1]


def names_a_person(name: str) -> bool:
    words = words_of(name)
    if len(words) == 2 and words[0] == "id":
        return words[1] in PEOPLE
    return subject(name).removesuffix("s") in PEOPLE and "per" not in words


def names_a_login(name: str) -> bool:
    return "".join(words_of(name)).removesuffix("name") in PEOPLE | {"login", "email"}


def names_a_purchase(name: str) -> bool:
    return subject(name) in PURCHASES


def names_a_detail(name: str) -> bool:
    """Of an event or of a person."""
    return subject(name) in DETAILS


def names_the_time(name: str) -> bool:
    """As "timestamp" and "event_time" do, and "ship_date" and "watch_time" do not."""
    words = set(words_of(name))
    return bool(words & TIME_WORDS) and words <= TIME_WORDS | TIME_QUALIFIERS


def names_a_moment(name: str) -> bool:
    """A number called "..._time" is as often a duration, so that is not enough."""
    words = words_of(name) or [""]
    return words[-1] in (TIME_WORDS - {"time"}) | {"at"}


def names_an_action(name: str) -> bool:
    return not ACTIONS.isdisjoint(words_of(name))
