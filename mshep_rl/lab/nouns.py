"""The counting task's categories. Each noun belongs to one of them alone."""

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

_IRREGULAR = {
    "deer": "deer",
    "goose": "geese",
    "mouse": "mice",
    "potato": "potatoes",
    "sheep": "sheep",
    "wolf": "wolves",
}


def plural(noun: str) -> str:
    if noun in _IRREGULAR:
        return _IRREGULAR[noun]
    if noun.endswith(("s", "x", "ch", "sh")):
        return noun + "es"
    if noun.endswith("y") and noun[-2] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + "s"


def article(noun: str) -> str:
    return "an" if noun[0] in "aeiou" and noun != "ukulele" else "a"
