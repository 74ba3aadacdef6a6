from hpctorch_mpi.group import Group

class Backend:
    def __init__(self, rank: int, size: int, group: Group) -> None: ...
