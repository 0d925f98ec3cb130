"""One side of a pair that may run another library than the other side: mixed.py DIRECTORY NAME OTHER PORT OTHER_PORT"""

import pickle
import sys
import time
from pathlib import Path

import nixl

directory, name, other, port, other_port = sys.argv[1:]
agent = nixl.nixl_agent(name, nixl.nixl_agent_config(enable_listen_thread=True, listen_port=int(port)))
descs = agent.get_xfer_descs([(1, 2, 0)], "DRAM")
temporary = Path(directory, name + ".tmp")
ours = [agent.get_agent_metadata(), agent.get_serialized_descs(descs), pickle.dumps(descs)]
temporary.write_bytes(pickle.dumps(ours))
temporary.rename(temporary.with_suffix(""))

for _ in range(3000):
    if Path(directory, other).exists():
        break
    time.sleep(0.1)
blobs = pickle.loads(Path(directory, other).read_bytes())
for load, blob in zip((agent.add_remote_agent, agent.deserialize_descs, pickle.loads), blobs, strict=True):
    try:
        load(blob)
    except Exception as error:
        print(f"{load.__name__} raised {type(error).__name__}: {error}")
agent.fetch_remote_metadata(other, "127.0.0.1", int(other_port))
print("fetching")
time.sleep(600)
