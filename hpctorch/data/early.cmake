# CMake reads this as its toolchain file, which it takes from the environment by itself, and before the first project().
# It is no toolchain. It only installs the hook, for a PyTorch that would pass on CMAKE_PROJECT_INCLUDE too late.
get_property(hpctorch_is_a_trial GLOBAL PROPERTY IN_TRY_COMPILE)
if(NOT hpctorch_is_a_trial)
  set(CMAKE_PROJECT_INCLUDE "${CMAKE_CURRENT_LIST_DIR}/forward.cmake" CACHE FILEPATH "hpctorch's hook")
endif()
