"""Calls to the fake of the CUDA driver, for tests and the processes that they start."""

import ctypes
from ctypes import byref, c_size_t, c_uint64
from types import SimpleNamespace


class GPU:
    """What a program such as PyTorch would do."""

    def __init__(self, driver):
        self.driver = driver

    def call(self, name, *arguments):
        assert self.driver[name](*arguments) == 0, name

    def make(self, name, *arguments):
        made = c_uint64()
        self.call(name, byref(made), *arguments)
        return made

    def array(self, size, **interface):
        at = self.make("cuMemAlloc_v2", c_size_t(size)).value
        interface = {"version": 3, "shape": (size // 2,), "typestr": "<f2", "data": (at, False), **interface}
        return SimpleNamespace(__cuda_array_interface__=interface, at=at, size=size)

    def fill_later(self, array, value, stream=None):
        """Returns a stream that will fill the array once the function that comes with it is called."""
        stream, flag = stream or self.make("cuStreamCreate", 1), self.make("cuMemHostAlloc", c_size_t(4), 3)
        word = ctypes.c_uint32.from_address(flag.value)
        word.value = 0
        self.call("cuStreamWaitValue32_v2", stream, flag, 1, 0)
        self.call("cuMemsetD8Async", c_uint64(array.at), value, c_size_t(array.size), stream)
        return stream, lambda: setattr(word, "value", 1)


def enter(driver):
    """Makes the first device current, and returns it with the thread's earlier mode of capture."""
    gpu, device = GPU(driver), ctypes.c_int()
    gpu.call("cuInit", 0)
    gpu.call("cuDeviceGet", byref(device), 0)
    gpu.call("cuCtxPushCurrent_v2", gpu.make("cuDevicePrimaryCtxRetain", device))
    mode = ctypes.c_int(2)  # relaxed, as the fake wants of every caller
    gpu.call("cuThreadExchangeStreamCaptureMode", byref(mode))
    return gpu, mode


def content(agent, region):
    host = agent.alloc(region.size)
    agent.copy(host.all(), region.all())
    return bytes(host.view())
