// Some pairs of nvcc and GCC that claim to go together fail on this header.
#include <functional>

__global__ void fill(float* values) { values[threadIdx.x] = 1; }

std::function<void(float*)> launch = [](float* values) { fill<<<1, 1>>>(values); };
