"""Writes a whole snapshot, which may be large and slow, without putting it in the place of a later one."""

import asyncio

from kremap.log.saved import Base, Owner
from kremap.log.snapshot import seal
from kremap.storage.services import SnapshotStore


async def save_base(store: SnapshotStore, owner: Owner, position: int, drafted: bytes) -> None:
    saved, for_first_release = store.state.saved(owner), not store.state.is_packed

    def build() -> Base:
        return saved.base(seal(position, drafted), for_first_release=for_first_release)

    base = await asyncio.to_thread(build)
    await store.barrier()
    if position <= store.state.saved(owner).whole_position or owner[0] not in store.state.registrations:
        return
    if base.parts:
        await store.write(base.parts)
    saved = store.state.saved(owner)
    if owner[0] not in store.state.registrations:  # it was deleted meanwhile
        await store.write(saved.tombstones())
    elif position >= saved.base_position:
        await store.write_at_once([*base.record, *saved.outdated_by(base)], store.known_at)
