"""Balanced placement: 12 pods on two nodes with room for 10 each go 6 and 6, where best fit gives 10 and 2.

The names here are for a preferred rack. Inside one block, it takes the fewest nodes, and makes the smallest portion as
large as it can be. Ties go to fewer racks, and then to the least spare room. All counts are of slices.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kuota.scheduling.placement.choice import Portion
from kuota.scheduling.placement.domains import Domain
from kuota.scheduling.placement.rooms import LeaderCosts, Rooms


class _Offer(NamedTuple):
    domain: Domain
    room: int
    beside_leader: int  # negative if it cannot take the leader; the same as `room` if there is none
    parts: tuple["_Offer", ...] = ()  # a rack's nodes


def balanced(rooms: Rooms, leader: LeaderCosts | None, depth: int, pods: int) -> list[Portion]:
    """Portions one level below `depth`, unless slices forbid that. Empty if no block can take them evenly."""
    size = rooms.slice_size
    count, node_depth = pods // size, min(depth + 1, rooms.slice_depth)

    def offer(node: Domain) -> _Offer:
        room = rooms.usable[node.index]
        return _Offer(node, room // size, (leader.room_beside(node) if leader else room) // size)

    options = []
    for block in rooms.tree.root.below(depth - 1):
        if rooms.usable[block.index] >= pods:
            nodes = {rack: [offer(node) for node in rack.below(node_depth)] for rack in block.children}
            options += _evenest(nodes, count, bool(leader))
    if not options:
        return []
    least, racks = max(options, key=lambda option: (option[0], -len(_largest(option[1], count))))
    racks = _snuggest(sorted(racks, key=lambda rack: (-rack.beside_leader, -_entropy(rack.parts))), count)
    chosen = _snuggest(sorted((node for rack in racks for node in rack.parts), key=lambda n: n.domain.index), count)
    extra = count - least * len(chosen)
    if not chosen or extra < 0:
        return []
    portions = []
    for position, node in enumerate(_largest(chosen, count)):
        more = min(extra, (node.room if position else node.beside_leader) - least)
        portions.append(Portion(node.domain, (least + more) * size, leader=bool(leader) and not position))
        extra -= more
    return portions if sum(portion.pods for portion in portions) == pods else []


def _evenest(nodes: dict[Domain, list[_Offer]], count: int, has_leader: bool) -> list[tuple[int, list[_Offer]]]:
    """For one block, if it will do: the smallest portion, and its racks without the nodes that are too small for it."""
    if not (fewest := _largest([node for rack in nodes.values() for node in rack], count)):
        return []
    even = min(count // len(fewest), fewest[0].beside_leader, fewest[-1].room)
    for least in (even, min(even, fewest[-1].beside_leader)) if has_leader else (even,):
        racks = [_rack_offer(rack, parts, least) for rack, parts in nodes.items()]
        if least > 0 and _largest(racks, count):
            return [(least, racks)]
    return []


def _rack_offer(rack: Domain, nodes: list[_Offer], least: int) -> _Offer:
    parts = tuple(n if n.beside_leader >= least else n._replace(beside_leader=-1) for n in nodes if n.room >= least)
    room = sum(node.room for node in parts)
    costs = [node.room - node.beside_leader for node in parts if node.beside_leader >= 0]
    return _Offer(rack, room, room - min(costs) if costs else -1, parts)


def _largest(offers: list[_Offer], count: int) -> list[_Offer]:
    """The largest ones, until they hold `count`. The first takes the leader. Empty if all are too few."""
    first = max(offers, key=lambda offer: (offer.beside_leader, -offer.domain.index), default=None)
    if first is None or first.beside_leader < 0:
        return []
    taken, count = [first], count - first.beside_leader
    for offer in sorted(offers, key=lambda offer: (-offer.room, offer.domain.index)):
        if count > 0 and offer is not first:
            taken.append(offer)
            count -= offer.room
    return taken if count <= 0 else []


def _snuggest(offers: list[_Offer], count: int) -> list[_Offer]:
    """As few as `_largest` takes, with the least room to spare. Earlier ones win ties."""
    wanted, most = len(_largest(offers, count)), max((offer.room for offer in offers), default=0)
    # By how many have been picked, whether one of them has the leader, and how much they hold.
    picks: dict[tuple[int, bool, int], tuple[_Offer, ...]] = {(0, False, 0): ()}
    found, extended = list(picks), Counter[tuple[int, int]]()
    for offer in offers:
        # An offer adds nothing to the picks that an equal one was added to before.
        alike = (offer.room, offer.beside_leader)
        start, extended[alike] = extended[alike], len(found)
        for number, led, held in found[start:]:
            ways = [(led, offer.room)] + ([] if led or offer.beside_leader < 0 else [(True, offer.beside_leader)])
            for leads, room in ways:
                key = (number + 1, leads, held + room)
                if number < wanted and key not in picks and key[2] + (wanted - key[0]) * most >= count:
                    picks[key] = (*picks[number, led, held], offer)
                    found.append(key)
    complete = [key for key in picks if key[:2] == (wanted, True)]
    return list(picks[min(complete)]) if complete else []


def _entropy(nodes: Iterable[_Offer]) -> float:
    """It is highest where the room is spread most evenly."""
    rooms = sorted(node.room for node in nodes)
    total = sum(rooms)
    return -sum(room / total * math.log2(room / total) for room in rooms)
