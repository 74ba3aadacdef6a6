# How compiles are planned. What a workspace has measured for a file wins over these guesses.

# The first row that matches the source's path. Memory is in GB; seconds only put the long files first.
files:
  # 4.5 to 5.3 GB each: pytorch/pytorch issues 124018 and 130443.
  - {paths: ["*/flash_attn/*.cu", "*/flash-attention/*.cu"], memory: 5.5, seconds: 900}
  - {paths: ["*/mem_eff_attention/kernels/*.cu"], memory: 3, seconds: 300}
  - {paths: ["*.cu", "*.hip"], memory: 2.5, seconds: 120}
  # Generated, and the largest of a CPU build: pytorch/pytorch issue 143952, and the lab's.
  - paths: ["*/ATen/Register*.cpp", "*/ATen/Operators_*.cpp", "*/generated/*Type_*.cpp", "*/generated/python_*.cpp"]
    memory: 3
    seconds: 90
  - {paths: ["*.cpp.DEFAULT.cpp", "*.cpp.AVX*.cpp", "*.cpp.SVE*.cpp", "*.cpp.*VSX.cpp"], memory: 1.5, seconds: 20}
  - {paths: ["*.c", "*.S", "*.s"], memory: 0.3, seconds: 0.5}
  - {paths: ["*"], memory: 1, seconds: 2}

# Added for each MB of a source's own preprocessed text, and of its headers'. Fitted to the lab's files.
seconds_per_megabyte: {own: 20, headers: 1}

# A file with many headers needs at least this many times their preprocessed size. Nine in ten of the lab's need less.
memory_over_headers: 150

# In GB, as measured in the lab: pip and setup.py, which may import torch, and the process that checks a slot's files.
overhead: {build: 0.5, worker: 0.2, least_for_a_slot: 0.7}

# Room above a measured peak, since a file may have grown.
margin: 1.2

precompiled:
  cost: 1.5  # making a header takes as long as reading it this many times
  least_gain: 3000000  # bytes that a set must be spared
  least_split: 12  # files that read a header alike, to be worth a set of their own
  growth: 60  # a precompiled header's size over that of its text
  memory: 1.5
  disk_share: 0.25  # of what is free in TMPDIR

# What a compiler's driver prints when the kernel has killed its child, or when it was refused memory.
killed:
  - Killed signal terminated program  # GCC
  - "error: Killed"  # GCC 7
  - "unable to execute command: Killed"  # Clang
  - died due to signal 9  # nvcc
  - terminated with signal 9  # collect2
  - out of memory allocating
  - virtual memory exhausted

# glibc declares these in either of two headers, in other words and with the same meaning.
varies_with_order: 'typedef (long int|__intptr_t) intptr_t;|extern __FILE \*open_wmemstream[^;]*;'

# Names that mean the same whatever else a header sees. For a call, its argument is an exact match. Read in 2.6.
settled_names:
  ATen/core/jit_type.h: [toString]  # of a Type, declared just above
  ATen/core/List_inl.h: [toString]  # of a Type, which it declares itself
  ATen/core/Dict_inl.h: [toString]  # likewise
  ATen/core/ivalue_inl.h: [toTypedList, toTypedDict]  # one function each, declared twice under different aliases
  c10/util/llvmMathExtras.h: [log2]  # of a double
  c10/util/complex_math.h: [log]  # of its own complex type
  c10/util/intrusive_ptr.h: [size_t]  # pybind11's is an alias of the standard one
