"""Gives Nomad what `cluster simulate nodes -passive` gives the product, from the same flags."""

import argparse
import signal
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import msgpack  # type: ignore[import-not-found]

PLAIN_RPC = b"\x01"
CONNECTIONS = 8
CORES = 8


def node(index: int, flags: argparse.Namespace) -> dict[str, object]:
    datacenters = flags.datacenters.split(",")
    meta_key, cycle = flags.meta_cycle.split("=")
    address = f"127.1.{index // 250}.{index % 250 + 1}"
    cores = [{"ID": core, "Grade": True, "BaseSpeed": flags.cpu // CORES} for core in range(CORES)]
    return {
        "ID": str(uuid.uuid4()), "SecretID": str(uuid.uuid4()), "Name": f"sim-{index}", "Status": "ready",
        "Datacenter": datacenters[index % len(datacenters)],
        "Meta": {meta_key: f"{meta_key[0]}{index % int(cycle)}"},
        "Attributes": {"kernel.name": "linux", "nomad.version": "1.11.3", "driver.raw_exec": "1"},
        "Drivers": {"raw_exec": {"Detected": True, "Healthy": True}},
        "NodeResources": {
            "Processors": {"Topology": {"Nodes": b"\0", "Distances": [b"\x0a"], "Cores": cores,
                                        "OverrideTotalCompute": flags.cpu}},
            "Memory": {"MemoryMB": flags.memory},
            "Disk": {"DiskMB": 100_000},
            "Networks": [{"Mode": "host", "Device": "lo", "CIDR": f"{address}/32", "IP": address, "MBits": 1000}],
            "NodeNetworks": [{"Mode": "host", "Device": "lo", "Speed": 1000,
                              "Addresses": [{"Family": "ipv4", "Alias": "default", "Address": address}]}],
            "MinDynamicPort": 20000, "MaxDynamicPort": 32000,
        },
        "ReservedResources": {},
    }


def register(indexes: range, flags: argparse.Namespace) -> None:
    host, port = flags.servers.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(PLAIN_RPC)
        replies = msgpack.Unpacker(connection.makefile("rb", buffering=0), unicode_errors="replace")
        for index in indexes:
            connection.sendall(msgpack.packb({"ServiceMethod": "Node.Register", "Seq": index})
                               + msgpack.packb({"Region": "global", "Node": node(index, flags)}))
            header, _body = next(replies), next(replies)
            assert not header["Error"], header["Error"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, kind in {"servers": str, "count": int, "cpu": int, "memory": int, "datacenters": str,
                       "meta-cycle": str}.items():
        parser.add_argument(f"-{flag}", type=kind, required=True)
    parser.add_argument("-passive", action="store_true", required=True)
    flags = parser.parse_args()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(lambda first: register(range(first, flags.count, CONNECTIONS), flags), range(CONNECTIONS)))
    signal.pause()


if __name__ == "__main__":
    main()
