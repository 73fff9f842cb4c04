"""Compares Fetch responses, whose records and rows may rightly differ.

Under a limit, the proxy chooses other partitions and batches than a broker. Its choice must still be a
stretch of the reference's log from the offset asked for, within the limits, and not nothing at all. And an
incremental response tells only what is new to that side's client, so it is judged by all that was told.
"""

from tests.oracle.compare import ABSENT, Mismatch, mismatches
from tests.oracle.model import CONTROL, key_of

WAITED = "waited"
ANY_RECORDS = "any records"
CHOICE = "choice of records"
MARKERS = "markers"
ROWS = "responses.partitions"

_MARKS = ("error_code", "high_watermark", "last_stable_offset", "log_start_offset")


class Fetches:
    def __init__(self, model, twins):
        self._model, self._twins = model, twins
        self._told = {}, {}  # each side's last row for each partition of the session

    def mismatches(self, exchange):
        request, responses = exchange.request, (exchange.real, exchange.proxied)
        if any(each.get("error_code") for each in responses):
            yield from mismatches(*responses)
            return
        yield from mismatches(*(each | {"responses": None} for each in responses))
        asked = {
            (key_of(each), row["partition"]): row for each in request["topics"] for row in each["partitions"]
        }
        real, proxied = (dict(_rows(each)) for each in responses)
        if request.get("session_epoch", 0) in (0, -1):
            self._told = {}, {}
            yield from mismatches(*map(_outline, responses))
            pairs = {place: (real[place], proxied[place]) for place in real if place in proxied}
        else:
            asked = self._model.session.partitions if self._model.session else {}
            pairs = yield from self._fill_in(real, proxied)
        for place, (theirs, ours) in pairs.items():
            if (
                (topic := self._topic(place))
                and place in asked
                and not theirs["error_code"] | ours["error_code"]
            ):
                is_committed = request["isolation_level"] == 1
                theirs, ours = yield from self._same_stretch(topic, asked[place], is_committed, theirs, ours)
            yield from mismatches(theirs, ours, ROWS, self._around(place))
        yield from self._limits(request, asked, real, proxied)
        self._told = [
            {place: row for place, row in (told | rows).items() if place in asked}
            for told, rows in zip(self._told, (real, proxied), strict=True)
        ]

    def _topic(self, place):
        return self._model.topic_by_key(place[0])

    def _around(self, place):
        return ({"topic" if isinstance(place[0], str) else "topic_id": place[0]},)

    def _fill_in(self, real, proxied):
        """Pairs the rows of incremental responses. A row that is left out is as it was last told."""
        if real.keys() == proxied.keys() and list(real) != list(proxied):
            yield Mismatch("responses:order", list(real), list(proxied))
        pairs, may_be_full = {}, any(map(_size, proxied.values()))
        for place, row in (real | proxied).items():
            around = (*self._around(place), row)
            theirs, ours = (
                rows.get(place) or (place in told and told[place] | {"records": []})
                for rows, told in zip((real, proxied), self._told, strict=True)
            )
            if place not in proxied and may_be_full:  # the rest comes with the next response
                yield Mismatch(CHOICE, theirs, ABSENT, around)
            elif not (theirs and ours) or (
                place not in real and _says_nothing(ours, self._told[1].get(place))
            ):
                yield Mismatch(ROWS, real.get(place, ABSENT), proxied.get(place, ABSENT), around)
            else:
                pairs[place] = theirs, ours
        return pairs

    def _same_stretch(self, topic, asked, is_committed, theirs, ours):
        """Gives the broker's row as many batches of its log as the proxy's row has."""
        log, around = self._model.log_of(topic.name, asked["partition"]), ({"name": topic.name}, theirs)
        hides_markers = topic.physical_partitions and log.markers
        if hides_markers:
            if theirs["records"] != _data(theirs) or theirs["aborted_transactions"]:
                yield Mismatch(MARKERS, theirs["records"], ours["records"], around)
                theirs = theirs | {"aborted_transactions": [] if is_committed else None}
            if is_committed and log.aborted:  # a control batch stands for each aborted run
                ours = ours | {"records": _data(ours)}
        count = len(ours["records"] or ())
        if len(theirs["records"]) != count:
            if not hides_markers:
                yield Mismatch(CHOICE, theirs["records"], ours["records"], around)
            theirs = theirs | {"aborted_transactions": ours["aborted_transactions"]}
        elif not hides_markers:
            return theirs, ours
        due = log.batches_from(
            asked["fetch_offset"], is_committed=is_committed, has_markers=not hides_markers
        )
        offsets = log if topic.physical_partitions else None
        records = [self._twins.comparable_batch(each, offsets, is_proxied=False) for each in due[:count]]
        return theirs | {"records": records}, ours

    def _limits(self, request, asked, real, proxied):
        """Only a first batch may pass a limit. If Kafka sends records, so does the proxy."""
        if any(map(_data, real.values())) and not any(map(_size, proxied.values())):
            yield Mismatch(ANY_RECORDS, True, False)
        served = {
            place: row
            for place, row in proxied.items()
            if _size(row) and place in asked and self._topic(place)
        }
        lanes = {place: row for place, row in served.items() if self._topic(place).physical_partitions}
        passing = {place: row for place, row in served.items() if place not in lanes}
        for rows, used in ((lanes, 0), (passing, sum(map(_size, lanes.values())))):
            sizes = {place: _size(row) for place, row in rows.items()}
            over = [place for place in rows if sizes[place] > asked[place]["partition_max_bytes"]]
            if sum(len(rows[place]["records"]) for place in over) > 1:
                yield Mismatch("partition_max_bytes", "kept", sizes)
            if (
                used + sum(sizes.values()) > request["max_bytes"]
                and sum(len(each["records"]) for each in rows.values()) > 1
            ):
                yield Mismatch("max_bytes", "kept", sizes)


def positions_after(topic, exchange):
    """Where the proxy's client goes on in each partition that gave records, in the reference's offsets."""
    positions = {}
    for (_, index), row in _rows(exchange.proxied):
        if row["records"]:
            log, last = topic.logs[index], row["records"][-1]
            end = position = last["base_offset"] + last["last_offset_delta"] + 1
            while topic.physical_partitions and (
                log.without_markers(position) < end or position in log.markers
            ):
                position += 1
            positions[index] = position
    return positions


def errors(response):
    return response.get("error_code"), {
        place: row["error_code"] for place, row in _rows(response) if row["error_code"]
    }


def _rows(response):
    for topic in response["responses"]:
        for row in topic["partitions"]:
            yield (key_of(topic), row["partition_index"]), row


def _outline(response):
    """Which rows it has, and in what order."""
    topics = response["responses"]
    return {
        "responses": [
            each | {"partitions": [row["partition_index"] for row in each["partitions"]]} for each in topics
        ]
    }


def _says_nothing(row, last):
    return (
        last
        and not row["error_code"]
        and not _size(row)
        and all(row.get(each) == last.get(each) for each in _MARKS)
    )


def _data(row):
    return [each for each in row["records"] or () if not each["attributes"] & CONTROL]


def _size(row):
    return sum(12 + each["length"] for each in row["records"] or ())
