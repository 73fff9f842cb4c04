"""Runs `kremap` commands, one for each line of JSON, so that they share one start of Spark.

A release's own interpreter runs this file.
"""

import json
import os
import sys

from click.testing import CliRunner
from pyspark.sql import SparkSession

from kremap.cli.main import main

_SETTINGS = {
    "spark.master": "local[1]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "1",
}

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever Spark prints is no answer
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    with SparkSession.builder.config(map=_SETTINGS).getOrCreate():
        for line in sys.stdin:
            result = CliRunner().invoke(main, json.loads(line), catch_exceptions=False)
            answer = {"status": result.exit_code, "stdout": result.stdout, "stderr": result.stderr}
            print(json.dumps(answer), file=answers, flush=True)
