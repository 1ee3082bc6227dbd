"""The task of counting things of one kind. Every demonstration is right, so a model's errors are its own.

I have four violins, two bears, and a drum. How many musical instruments do I have?
four violins are instruments: 4
two bears are not instruments
a drum is an instrument: 5
#### 5
"""

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from mshep_rl.errors import DataError

FEWEST_ITEMS, MOST_ITEMS = 3, 4
SHARE_COUNTED = 0.55
"""The chance that an item is of the kind that is asked for."""
NUMBER_WORDS = ("two", "three", "four", "five", "six")

_NOUNS = {
    "animals": (
        "bear cat cow crab deer dog donkey duck eagle fox frog goat goose horse lion lizard mole monkey mouse otter "
        "owl pig rabbit sheep snail snake tiger toad whale wolf"
    ),
    "fruits": (
        "apple apricot banana blackberry blueberry cherry cranberry date fig grape grapefruit guava kiwi lemon lime "
        "lychee mango melon nectarine orange papaya peach pear persimmon pineapple plum quince raspberry strawberry "
        "tangerine"
    ),
    "vegetables": (
        "artichoke beet cabbage carrot cauliflower leek lettuce onion parsnip potato radish rutabaga "
        "scallion shallot sprout turnip yam"
    ),
    "musical instruments": (
        "accordion banjo bassoon bugle cello clarinet cymbal drum fiddle flute gong guitar harmonica harp lute lyre "
        "mandolin oboe piano piccolo saxophone sitar tambourine trombone trumpet tuba ukulele viola violin xylophone"
    ),
    "tools": (
        "awl axe chisel clamp crowbar drill hacksaw hammer hatchet hoe jigsaw lathe mallet pickaxe pitchfork rake "
        "rasp sander saw screwdriver scythe shovel sickle spade spanner trowel vise wrench"
    ),
    "vehicles": (
        "ambulance barge bicycle boat bus canoe car ferry glider helicopter jeep jet kayak limousine moped motorcycle "
        "rickshaw scooter sedan ship submarine taxi tractor train tram truck van wagon yacht"
    ),
}
CATEGORIES = {category: tuple(nouns.split()) for category, nouns in _NOUNS.items()}
"""The nouns of each category. No noun is in two."""

_IRREGULAR_PLURALS = {
    "deer": "deer",
    "goose": "geese",
    "mouse": "mice",
    "potato": "potatoes",
    "sheep": "sheep",
    "wolf": "wolves",
}
_PROBLEM = re.compile(rf"I have (.+), and (.+)\. How many ({'|'.join(CATEGORIES)}) do I have\?")
_STATED_TOTAL = re.compile(r": (\d{1,9})$", re.ASCII)


def plural(noun: str) -> str:
    if noun in _IRREGULAR_PLURALS:
        return _IRREGULAR_PLURALS[noun]
    if noun.endswith(("s", "x", "ch", "sh")):
        return noun + "es"
    if noun.endswith("y") and noun[-2] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + "s"


def article(noun: str) -> str:
    return "an" if noun[0] in "aeiou" and noun != "ukulele" else "a"


class Item(NamedTuple):
    """One entry in a problem's list of things."""

    phrase: str
    """The words in the problem, such as `a drum` or `four violins`."""
    amount: int
    category: str


def _items_of(noun: str, category: str) -> list[Item]:
    several = [Item(f"{word} {plural(noun)}", amount, category) for amount, word in enumerate(NUMBER_WORDS, 2)]
    return [Item(f"{article(noun)} {noun}", 1, category), *several]


_ITEMS = {noun: _items_of(noun, category) for category, nouns in CATEGORIES.items() for noun in nouns}
_BY_PHRASE = {item.phrase: item for items in _ITEMS.values() for item in items}


def draw(rng: random.Random) -> str:
    """Returns a problem in which no noun comes twice, and at least one item counts."""
    asked = rng.choice(list(CATEGORIES))
    others = [noun for noun in _ITEMS if noun not in CATEGORIES[asked]]
    size = rng.randint(FEWEST_ITEMS, MOST_ITEMS)
    counted = max(1, sum(rng.random() < SHARE_COUNTED for _ in range(size)))
    nouns = rng.sample(CATEGORIES[asked], counted) + rng.sample(others, size - counted)
    rng.shuffle(nouns)
    *phrases, last = (rng.choice(_ITEMS[noun]).phrase for noun in nouns)
    return f"I have {', '.join(phrases)}, and {last}. How many {asked} do I have?"


def solve(problem: str) -> list[str]:
    """Returns the lines of the true solution."""
    items, asked = _read(problem)
    total, lines = 0, []
    for item in items:
        lines.append(_line(item, asked, total))
        if item.category == asked:
            total += item.amount
    return [*lines, f"#### {total}"]


def verdicts(problem: str, steps: Sequence[str]) -> list[bool]:
    """Says for each step whether it rightly goes on from the steps before it, even if those were wrong.

    It must take up the item after the last one named, and add to the last total stated.
    """
    items, asked = _read(problem)
    place = total = 0
    answered = False
    found = []
    for step in map(str.strip, steps):
        expected = _line(items[place], asked, total) if place < len(items) else f"#### {total}"
        found.append(step == expected and not answered)
        named = next((k for k, item in enumerate(items) if step.startswith(item.phrase + " ")), place)
        place = max(place, named + 1)
        answered = answered or step.startswith("####")
        stated = _STATED_TOTAL.search(step)
        if stated:
            total = int(stated[1])
    return found


def _read(problem: str) -> tuple[list[Item], str]:
    """Returns a problem's items, and the category that it asks for."""
    match = _PROBLEM.fullmatch(problem)
    phrases = [*match[1].split(", "), match[2]] if match else []
    if not match or not all(phrase in _BY_PHRASE for phrase in phrases):
        raise DataError(f"the counting oracle cannot solve {problem[:60]!r}: set task.oracle=null, or use another task")
    return [_BY_PHRASE[phrase] for phrase in phrases], match[3]


def _line(item: Item, asked: str, total_before: int) -> str:
    """Returns the line of the true solution that deals with one item."""
    kind = asked.split()[-1]
    verb = "are"
    if item.amount == 1:
        verb, kind = "is", f"{article(kind)} {kind.removesuffix('s')}"
    if item.category == asked:
        return f"{item.phrase} {verb} {kind}: {total_before + item.amount}"
    return f"{item.phrase} {verb} not {kind}"
