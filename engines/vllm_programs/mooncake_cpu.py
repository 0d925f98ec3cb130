"""Lets vLLM's MooncakeConnector start on a CPU: --worker-extension-cls mooncake_cpu.Extension

The connector asks which GPU it has. Mooncake needs this as much as Ferry does.
"""

import torch

torch.accelerator.current_device_index = lambda: 0


class Extension:
    """Adds nothing to a worker, but has it import this module."""
