"""The functions of libferry that serve this package alone, as nixl.h declares them."""

from ctypes import c_int32, c_int64, c_uint64, c_void_p
from typing import Any

_HANDLE, _POINTER = c_uint64, c_void_p
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ferry_nixl_new": (_POINTER, _POINTER, c_int32, c_int32, _POINTER),
    "ferry_nixl_listen": (_HANDLE, _POINTER),
    "ferry_nixl_use_bucket": (_HANDLE, _POINTER, c_int64),
    "ferry_nixl_object_sizes": (_HANDLE, _POINTER, c_int64, _POINTER),
    "ferry_nixl_register": (_HANDLE, c_int32, _POINTER, c_int64, _POINTER, _POINTER, c_int32),
    "ferry_nixl_deregister": (_HANDLE, c_int32, _POINTER, c_int64, c_int32, _POINTER),
    "ferry_nixl_metadata": (_HANDLE, c_int32, _POINTER, c_int64, _POINTER),
    "ferry_nixl_add_remote": (_HANDLE, _POINTER, c_int64, _POINTER),
    "ferry_nixl_remove_remote": (_HANDLE, _POINTER),
    "ferry_nixl_check": (_HANDLE, _POINTER, c_int32, _POINTER, c_int64),
    "ferry_nixl_list": (_HANDLE, _POINTER, c_int32, _POINTER, c_int64, _POINTER),
    "ferry_nixl_strided_list": (_HANDLE, _POINTER, c_int32, _POINTER, c_int64, _POINTER),
    "ferry_nixl_prepare": (_HANDLE, _HANDLE, _POINTER, _HANDLE, _POINTER, c_int64, _POINTER, _POINTER),
    "ferry_nixl_wait": (_HANDLE, c_int64),
    "ferry_nixl_notify": (_HANDLE, _POINTER, _POINTER, c_int64, c_int64),
    "ferry_nixl_notifications": (_HANDLE, _POINTER),
    "ferry_nixl_send": (_HANDLE, _POINTER, _POINTER, _POINTER, c_int64),
    "ferry_nixl_fetch": (_HANDLE, _POINTER, _POINTER, _POINTER),
    "ferry_nixl_withdraw": (_HANDLE, _POINTER),
}
