import atexit

from ._C import address, library

get_rank = library.rank
get_world_size = library.world_size


def is_mpi_available():
    return hasattr(library, "MPI_Init")


def init_process_group(backend):
    assert backend == "mpi"
    library.start()
    atexit.register(library.stop)


def all_reduce(tensor):
    library.all_reduce(address(tensor.array), tensor.array.size)
