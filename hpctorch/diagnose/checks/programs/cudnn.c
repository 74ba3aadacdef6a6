/* Prints the header's version, the library's, and the CUDA that the library is for. */
#include <cudnn.h>
#include <stdio.h>

int main(void) {
  int major = 0, minor = 0;
  cudnnGetProperty(MAJOR_VERSION, &major);
  cudnnGetProperty(MINOR_VERSION, &minor);
  printf("%d.%d %d.%d %d\n", CUDNN_MAJOR, CUDNN_MINOR, major, minor, (int)(cudnnGetCudartVersion() / 1000));
  return 0;
}
