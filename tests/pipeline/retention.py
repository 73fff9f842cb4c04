from kremap_pipeline.topics import Directory
from tests.support.raw import Raw
from tests.support.waiting import eventually


def expire(access, name, before):
    """Deletes the start of physical partition 0. Like retention, it is slower than the proxy's snapshots."""

    async def is_counted(cluster):
        directory = Directory(cluster)
        topic = await directory.stored(name)
        return not topic.is_remapped or directory.state.saved((topic.id, 0)).position >= before

    eventually(lambda: access.run(is_counted))
    with Raw(str(access.kafka.bootstrap_servers[0])) as direct:
        assert not direct.delete_records(name, {0: before})[0].error_code
