"""What is read off the processes, and how turns are taken and summed up."""

import os
import statistics
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

MB = 10**6


def cpu_seconds(*process_ids):
    return sum(sum(psutil.Process(each).cpu_times()[:2]) for each in process_ids)


def bytes_written(*process_ids):
    """To sockets and to files."""
    return sum(psutil.Process(each).io_counters().write_chars for each in process_ids)


def peak_megabytes(process_id):
    """The most that the process has had resident."""
    fields = dict(line.split(":") for line in Path(f"/proc/{process_id}/status").read_text().splitlines())
    return round(int(fields["VmHWM"].split()[0]) * 1024 / MB)


def forget_peak(process_id):
    """From now on, `peak_megabytes` starts over."""
    Path(f"/proc/{process_id}/clear_refs").write_text("5")


@contextmanager
def cores_awake():
    """Gives each core a loop to run whenever nothing else wants it, as Linux's `idle=poll` would.

    A virtual core that halts goes back to the host, which can take milliseconds to return it.
    """
    with ExitStack() as stack:
        for core in os.sched_getaffinity(0):
            loop = stack.enter_context(subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do :; done"]))
            stack.callback(loop.kill)
            os.sched_setaffinity(loop.pid, {core})
            os.sched_setscheduler(loop.pid, os.SCHED_IDLE, os.sched_param(0))
        yield


def in_turns(sides, turns, measure):
    """Each side's results, by its name. The order alternates, and a first turn for warming up is dropped."""
    results = {side.name: [] for side in sides}
    for turn in range(turns + 1):
        for side in sides[:: 1 if turn % 2 else -1]:
            results[side.name].append(measure(side))
    return {name: values[1:] for name, values in results.items()}


def spread(values, digits=0):
    """The median, the lowest and the highest."""
    return [round(each(values), digits or None) for each in (statistics.median, min, max)]


def shown(values):
    median, lowest, highest = values
    return f"{median} ({lowest}-{highest})"
