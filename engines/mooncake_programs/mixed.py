"""One side of a pair that may run another library than the other side: mixed.py DIRECTORY NAME OTHER"""

import sys
import time
from pathlib import Path

from mooncake.engine import TransferEngine

directory, name, other = sys.argv[1:]
engine = TransferEngine()
assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
buffer = engine.allocate_managed_buffer(8)
temporary = Path(directory, name + ".tmp")
temporary.write_text(f"127.0.0.1:{engine.get_rpc_port()} {buffer}")
temporary.rename(temporary.with_suffix(""))

for _ in range(3000):
    if Path(directory, other).exists():
        break
    time.sleep(0.1)
target, address = Path(directory, other).read_text().split()
print("the write returned", engine.transfer_sync_write(target, buffer, int(address), 8))
time.sleep(600)
