import ctypes
import os

library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", "libtorch_cpu.so"), ctypes.RTLD_GLOBAL)


def address(array):
    return array.ctypes.data_as(ctypes.c_void_p)
