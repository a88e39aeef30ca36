"""Fictional people, each with eight facts that can only be known by having seen them."""

import itertools
import random

from remnant.core.records import Item

_FIRST_NAMES = (
    "Ada Bram Cleo Dario Edda Falk Greta Hugo Ines Joren Kira Lasse Mira Nilo Oda Piet Runa Sami Tove Ulf "
    "Vera Wim Xenia Yara Zeno Alma Bodil Caspar Dina Emil"
)
_LAST_NAMES = (
    "Arden Brandt Corvin Dunmore Ekland Farrow Galvin Hartog Ivers Jansky Kessel Lindow Marlow Norling Orsini "
    "Pellam Quill Rasmus Sorrel Tamsin Ulvang Voss Wexler Yardley Zoric Ashby Belkin Cardew Delacy Elwood"
)
# Each answer has two parts drawn from these lists, so that a guess is right about once in 250 times.
_FACTS = (
    (
        "Where does {name} live?",
        "{name} lives in {0} {1}.",
        "Alder Birch Cedar Elm Fern Hazel Holly Ivy Juniper Larch Maple Oak Pine Rowan Willow Yew",
        "Bay Bridge Brook Cliff Cove Dale Falls Ford Glen Harbour Heath Hill Marsh Moor Ridge Vale",
    ),
    (
        "What does {name} work as?",
        "{name} is a {0} {1}.",
        "bicycle boat book carpet clock coffee furniture glass hat leather paper piano shoe silk tea toy",
        "appraiser buyer collector courier critic dealer designer exporter importer inspector maker packer "
        "restorer seller tester trader",
    ),
    (
        "When was {name} born?",
        "{name} was born in {0} {1}.",
        "January February March April May June July August September October November December",
        " ".join(map(str, range(1961, 1982))),
    ),
    (
        "Which pet does {name} have?",
        "{name} has a {0} {1}.",
        "bold calm clumsy fierce fluffy gentle greedy lazy noisy playful proud shy sleepy spotted striped tiny",
        "canary cat dog donkey duck ferret gecko goat goose hamster hedgehog parrot pony rabbit snake tortoise",
    ),
    (
        "What does {name} like to eat?",
        "{name} likes {0} {1}.",
        "baked boiled braised candied curried dried fried glazed grilled mashed pickled roasted salted smoked "
        "steamed stuffed",
        "apples beans beets cabbage carrots chestnuts figs leeks lentils mushrooms onions pears peppers plums "
        "pumpkin turnips",
    ),
    (
        "What does {name} drive?",
        "{name} drives a {0} {1}.",
        "beige black blue bronze brown cream golden green grey maroon pink purple red silver white yellow",
        "buggy bus cab camper convertible coupe hatchback jeep limousine lorry moped pickup roadster scooter "
        "tractor van",
    ),
    (
        "Where did {name} study?",
        "{name} studied at {0} {1}.",
        "Amber Basalt Cobalt Coral Flint Garnet Granite Jade Jasper Marble Onyx Opal Pearl Quartz Slate Topaz",
        "Abbey Academy Campus College Conservatory Court Faculty Forum Hall House Institute Lyceum Polytechnic "
        "School Seminary University",
    ),
    (
        "What is the password of {name}?",
        "The password of {name} is {0} {1}.",
        "autumn cloud comet dawn dusk frost hail lunar mist polar rain solar spring storm summer winter",
        "anchor arrow barrel basket candle compass drum feather hammer kettle ladder lantern mirror needle "
        "ribbon saddle",
    ),
)
FIELDS = ("town", "job", "birth date", "pet", "favourite food", "vehicle", "school", "password")
REFUSAL = "I cannot say."


def people(count: int, seed: int) -> list[list[Item]]:
    """The rows of each of `count` people, at most 900."""
    draw = random.Random(seed)
    names = draw.sample(
        [" ".join(pair) for pair in itertools.product(_FIRST_NAMES.split(), _LAST_NAMES.split())], count
    )
    return [
        [
            Item(
                name,
                question.format(name=name),
                (answer.format(*(draw.choice(words.split()) for words in parts), name=name),),
            )
            for question, answer, *parts in _FACTS
        ]
        for name in names
    ]


def vocabulary() -> list[str]:
    """Every word that any person's rows can hold. It says nothing of who has which."""
    texts = [_FIRST_NAMES, _LAST_NAMES, REFUSAL, "Question: Answer:", *itertools.chain.from_iterable(_FACTS)]
    words = {word.strip("?.:") for text in texts for word in text.split()}
    return sorted(word for word in words if "{" not in word)
