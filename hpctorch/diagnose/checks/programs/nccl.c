/* Prints the header's version and the library's. */
#include <nccl.h>
#include <stdio.h>

int main(void) {
  int code = 0;
  ncclGetVersion(&code);
  int major = code < 10000 ? 1000 : 10000; /* the code changed with 2.9 */
  printf("%d.%d.%d %d.%d.%d\n", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH, code / major, code % major / 100, code % 100);
  return 0;
}
