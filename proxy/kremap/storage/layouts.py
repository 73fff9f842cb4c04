"""What differs between the layouts of a physical partition, beside its ledger's fold."""

from kremap.log.appender import PackedAppender
from kremap.log.keyed_appender import KeyedAppender
from kremap.log.ledger import Ledger
from kremap.log.registration import Origin, Registration
from kremap.storage.history import History
from kremap.storage.keyed_history import KeyedHistory
from kremap.storage.scan import Scanner
from kremap.storage.services import Services


def new_appender(registration: Registration) -> PackedAppender:
    return (KeyedAppender if registration.is_keyed else PackedAppender)(registration)


def new_history(ledger: Ledger, scanner: Scanner, services: Services) -> History:
    def origin_of(lane: int) -> Origin | None:
        return services.store.state.directory.origins.get(scanner.place.topic_id, {}).get(lane)

    if ledger.scope.is_keyed:
        return KeyedHistory(ledger, scanner, services.cache, origin_of)
    return History(ledger, scanner, services.cache)
