"""Writes a topic's committed records to Parquet, with a folder for each partition that clients see."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from kremap_pipeline.access import Access
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.offset_ranges import OffsetRange, in_tasks
from kremap_pipeline.source.rows import read_rows, spark_schema
from kremap_pipeline.tasks import Progress, spark_job


def write_parquet(
    spark: SparkSession, access: Access, ranges: list[OffsetRange], folder: str, progress: Progress
) -> int:
    """Returns how many records the files hold. The folder may be any that Spark can write to."""
    spark.conf.set("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
    mode = "append" if _is_empty_here(spark, folder) else "errorifexists"
    floating = [replace(each, floating=frozenset(each.spans)) for each in ranges if each.size]
    with spark_job(spark, progress):
        rows = _frame(spark, _Reader(access, floating)).sortWithinPartitions("partition", "offset")
        try:
            rows.write.partitionBy("partition").parquet(folder, mode)
        except AnalysisException as error:
            if error.getCondition() != "PATH_ALREADY_EXISTS":
                raise
            raise JobFailed(f"{folder} exists; name a new or an empty folder") from None
    with spark_job(spark):
        return spark.read.schema(rows.schema).parquet(folder).count()


def _is_empty_here(spark: SparkSession, folder: str) -> bool:
    is_local = str(spark.conf.get("spark.hadoop.fs.defaultFS", "file:")).startswith("file:")
    return is_local and Path(folder).is_dir() and not any(Path(folder).iterdir())


class _Reader(DataSourceReader):
    def __init__(self, access: Access, ranges: list[OffsetRange]) -> None:
        self._access = access
        self._ranges = ranges

    def partitions(self) -> list[InputPartition]:
        return list(map(InputPartition, in_tasks(self._ranges)))

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return read_rows(self._access, partition.value, with_headers=True)


def _frame(spark: SparkSession, reader: _Reader) -> DataFrame:
    """The reader travels inside the source's class, so that no option has to hold a secret."""

    class Export(DataSource):
        @classmethod
        def name(cls) -> str:
            return "kremap-export"

        def reader(self, schema: StructType) -> DataSourceReader:
            return reader

    spark.dataSource.register(Export)
    return spark.read.format(Export.name()).schema(spark_schema(with_headers=True)).load()
