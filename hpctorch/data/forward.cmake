# Included after project(). Hands CMake what PyTorch does not forward from the environment.
if(DEFINED ENV{PYTHON_SIX_SOURCE_DIR})
  set(PYTHON_SIX_SOURCE_DIR "$ENV{PYTHON_SIX_SOURCE_DIR}" CACHE PATH "Keeps NNPACK from downloading six")
endif()
