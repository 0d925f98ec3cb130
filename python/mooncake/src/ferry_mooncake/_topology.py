"""Which RDMA devices are near which memory."""

from contextlib import suppress
from pathlib import Path


def topology(devices: str, sysfs: Path = Path("/sys")) -> dict[str, list[list[str]]]:
    """Returns two lists for each NUMA node: its own devices, and the others. Devices, unless empty, chooses some."""
    wanted = {name.strip() for name in devices.split(",")} - {""}
    node_of = {}
    for device in sorted(sysfs.glob("class/infiniband/*")):
        if device.name in wanted or not wanted:
            node_of[device.name] = "-1"
            with suppress(FileNotFoundError):  # as for a software device
                node_of[device.name] = (device / "device/numa_node").read_text().strip()
    nodes = sorted(path.name.removeprefix("node") for path in sysfs.glob("devices/system/node/node[0-9]*"))
    return {
        f"cpu:{node}": [[name for name, its in node_of.items() if (its == node) == near] for near in (True, False)]
        for node in nodes
    }
