"""The jobs that the scenarios submit, in the API's JSON form."""

from harness import Json

SLEEP = ["/bin/sleep", "3600"]


def job(name: str, count: int, *, kind: str = "service", command: list[str] = SLEEP, cpu: int = 50,
        memory: int = 64, **group: object) -> Json:
    """One group of one raw_exec task; `group` adds fields to the group."""
    task = {"Name": "task", "Driver": "raw_exec", "Config": {"command": command[0], "args": command[1:]},
            "Resources": {"CPU": cpu, "MemoryMB": memory}, "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1}}
    base = {"Name": "group", "Count": count, "EphemeralDisk": {"SizeMB": 10}, "Tasks": [task]}
    return {"ID": name, "Name": name, "Type": kind, "Datacenters": ["*"], "TaskGroups": [base | group]}


def empty(name: str) -> Json:
    """Is stored and evaluated like any other job, but places nothing."""
    return job(name, 0)
