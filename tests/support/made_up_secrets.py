"""Secrets that are made up at run time."""

import random
import re
import string

import support  # noqa: F401  (a scratch home, and the module on the path)

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "b": string.ascii_letters + string.digits + "+/",
    "d": string.digits,
    "h": "0123456789abcdef",
    "l": string.ascii_lowercase + string.digits,
    "u": string.ascii_uppercase + "234567",
    "w": string.ascii_letters + string.digits + "_-",
}


def made_up(shape, seed=0):
    """`shape` with each slot such as ‹h32› filled: 32 characters of the alphabet h."""
    chance = random.Random(f"{shape}{seed}")
    return re.sub(r"‹(\w)(\d+)›", lambda slot: "".join(chance.choices(ALPHABETS[slot[1]], k=int(slot[2]))), shape)
