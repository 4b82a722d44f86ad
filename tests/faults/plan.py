"""Turns a seed into rounds of faults."""

import random
from dataclasses import dataclass

from faults import KINDS, Kind

# The seat lasts 3 s.
BRIEF, LONG = (0.2, 2.0), (3.5, 5.5)


@dataclass
class Fault:
    kind: Kind
    delay: float
    seconds: float
    # For the choices that the fault makes itself.
    dice: random.Random
    # It lasts until the standby has taken over.
    deposes: bool = False


def rounds(seed, count):
    """Deals the kinds like cards, so that each comes up once before any does twice."""
    dice, dealt = random.Random(seed), []
    for number in range(count):
        if number % len(KINDS) == 0:
            deck = dice.sample(KINDS, len(KINDS))
        kind = deck.pop()
        # Even the shortest run has each kind of takeover.
        is_first = number < len(KINDS)
        deposes = kind.deposes and (is_first or dice.random() < 0.5)
        seconds = dice.uniform(*dice.choice([BRIEF, LONG]))
        fault = Fault(kind, 0, seconds, random.Random(dice.random()), deposes)
        last = dealt[-1] if dealt else []
        if 0 < len(last) < 3 and dice.random() < 0.7 and fit_together([*last, fault]):
            fault.delay = dice.uniform(0, min(it.delay + it.seconds for it in last))
            fault.delay = max(fault.delay, last[-1].delay)
            last.append(fault)
        else:
            dealt.append([fault])
    return dealt


def fit_together(faults):
    victims = [fault.kind.victim for fault in faults if fault.kind.victim]
    is_alone = any(fault.deposes for fault in faults) or "all" in victims
    return not is_alone and len(set(victims)) == len(victims)
