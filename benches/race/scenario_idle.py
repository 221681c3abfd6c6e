"""What it costs to start the agents and have them sit there."""

import struct
import time
from pathlib import Path
from statistics import median

import jobs
from measure import Metrics, Size, median_ms, ms_since, until
from processes import family, pss_mb
from side import Side


def run(side: Side, size: Size) -> Metrics:
    boots = [boot(side, size) for _ in range(size.repeats)]
    medians = {name: median(metrics[name] for metrics in boots) for name in boots[0]}
    return medians | {"binary_mb": loaded_bytes(side.program) / 2**20}


def loaded_bytes(program: Path) -> int:
    """A 64-bit ELF file's size without its symbols and debug data, so that it need not be stripped."""
    content = program.read_bytes()
    if not content.startswith(b"\x7fELF"):
        return len(content)
    table, entry_size, entries = struct.unpack_from("<32xQ14xHH", content)
    segments = (struct.unpack_from("<8xQ16xQ", content, table + i * entry_size) for i in range(entries))
    return max(int(offset + length) for offset, length in segments)


def boot(side: Side, size: Size) -> Metrics:
    server = side.server()
    until(lambda: server.submit(jobs.empty("first")), "the first job to be accepted")
    metrics = {"server_start_ms": ms_since(server.started)}
    server.wait_serving()
    time.sleep(size.settle_s)
    metrics["server_pss_mb"] = pss_mb(family(server.child.pid))

    client = side.client(server)
    server.wait_node_ready(client)
    metrics["client_start_ms"] = ms_since(client.started)
    time.sleep(size.settle_s)
    metrics["client_pss_mb"] = pss_mb(family(client.child.pid))

    def job_status() -> None:
        assert "first" in server.cli("job", "status").stdout, "`job status` does not list the job"

    metrics["cli_job_status_ms"] = median_ms(job_status, size.launches)
    side.close()
    return metrics
