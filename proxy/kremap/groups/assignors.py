"""`uniform` and `range`, for lanes. Both take into account what the broker has assigned of plain topics."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from heapq import heapify, heappop, heappush, heapreplace

from kremap.log.owners import Lane, Row

Targets = dict[str, list[Lane]]
# It gets the members' rows, and the member for each partition of the plain topics.
Assignor = Callable[[Mapping[str, Row], Mapping[Lane, str]], Targets]


def uniform(rows: Mapping[str, Row], plain: Mapping[Lane, str]) -> Targets:
    """A lane moves only from a member that has two partitions more than another of its subscribers."""
    holders = {lane: member for member, row in rows.items() for lane in row.held}
    awaiting = {lane: member for member, row in rows.items() for lane in row.target}
    loads, audiences = Counter(plain.values()), []
    for members, lanes in sorted(_by_audience(rows).items(), key=lambda each: (len(each[0]), each[0])):
        shares: Targets = {member: [] for member in members}
        for before in (holders, awaiting):  # what a member has yet to get is the first to move on
            left: list[Lane] = []
            for lane in lanes:
                shares.get(before.get(lane, ""), left).append(lane)
            lanes = left
        loads.update({member: len(share) for member, share in shares.items()})
        audiences.append((shares, lanes))
    for shares, free in audiences:
        _level(shares, loads, sorted(free))
    while sum(_level(shares, loads, []) for shares, _ in audiences):
        pass
    targets: Targets = defaultdict(list)
    for shares, _ in audiences:
        for member, share in shares.items():
            targets[member] += share
    return targets


def _by_audience(rows: Mapping[str, Row]) -> dict[tuple[str, ...], list[Lane]]:
    """The lanes that have the same subscribers, with their topics interleaved."""
    found = defaultdict[tuple[str, ...], list[Lane]](list)
    for name, (size, members) in _topics(rows).items():
        found[members] += [(name, index) for index in range(size)]
    return {members: sorted(lanes, key=lambda lane: lane[::-1]) for members, lanes in found.items()}


def _level(shares: Targets, loads: Counter[str], free: list[Lane]) -> int:
    """Deals the free lanes out, and evens the loads. Returns how many lanes it has moved for that."""
    lightest = [(loads[member], member) for member in shares]
    heapify(lightest)

    def deal(lane: Lane) -> None:
        _, member = lightest[0]
        shares[member].append(lane)
        loads[member] += 1
        heapreplace(lightest, (loads[member], member))

    for lane in free:
        deal(lane)
    heaviest, moved = [(-loads[member], member) for member, share in shares.items() if share], 0
    heapify(heaviest)
    while heaviest and -heaviest[0][0] > lightest[0][0] + 1:
        _, member = heappop(heaviest)
        loads[member], moved = loads[member] - 1, moved + 1
        deal(shares[member].pop())
        if shares[member]:
            heappush(heaviest, (-loads[member], member))
    return moved


def ranges(rows: Mapping[str, Row], plain: Mapping[Lane, str]) -> Targets:
    """Topics of one size with the same subscribers are cut alike, and like a plain one if there is one."""
    plain_owners = defaultdict[str, list[str]](list)
    for (name, _), member in sorted(plain.items()):
        plain_owners[name].append(member)
    targets: Targets = defaultdict(list)
    for name, (size, members) in _topics(rows).items():
        alike = [each for each in plain_owners.values() if len(each) == size and _fills(each, members)]
        for index, member in enumerate(alike[0] if alike else _cut(size, members)):
            targets[member].append((name, index))
    return targets


def _fills(owners: list[str], members: tuple[str, ...]) -> bool:
    return set(owners) <= set(members) and len(set(owners)) == min(len(owners), len(members))


def _cut(size: int, members: tuple[str, ...]) -> list[str]:
    share, extra = divmod(size, len(members))
    return [member for rank, member in enumerate(members) for _ in range(share + (rank < extra))]


def _topics(rows: Mapping[str, Row]) -> dict[str, tuple[int, tuple[str, ...]]]:
    """Each topic's size and subscribers. Static ones come first, in an order that outlasts their restarts."""
    sizes, members = Counter[str](), defaultdict[str, list[str]](list)
    for member in sorted(rows, key=lambda each: (not rows[each].instance_id, rows[each].instance_id or each)):
        for name, topic in rows[member].topics.items():
            if topic.partitions:
                sizes[name] = max(sizes[name], topic.partitions)
                members[name].append(member)
    return {name: (size, tuple(members[name])) for name, size in sizes.items()}


ASSIGNORS: dict[str, Assignor] = {"uniform": uniform, "range": ranges}
