"""An executor's half of a read: a task's offset ranges, as rows."""

from collections.abc import AsyncGenerator, Iterator

import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from kremap.upstream.cluster import Cluster
from kremap_pipeline.access import Access
from kremap_pipeline.columns import arrow_schema, to_arrow
from kremap_pipeline.offset_ranges import OffsetRange


def spark_schema(*, with_headers: bool) -> StructType:
    return from_arrow_schema(arrow_schema(with_headers=with_headers))


def read_rows(
    access: Access, task: list[OffsetRange] | None, *, with_headers: bool
) -> Iterator[pa.RecordBatch]:
    """Where there is nothing to read, Spark makes up a task that is None."""

    async def rows(cluster: Cluster) -> AsyncGenerator[pa.RecordBatch, None]:
        for offset_range in task or ():
            async for batches in offset_range.read(cluster):
                for each in to_arrow(offset_range.topic.name, batches, with_headers=with_headers):
                    yield each

    return access.iterate(rows)
