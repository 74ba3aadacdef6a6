/* Says which compiler and which MPI it was built with. Given an argument, it starts MPI too. */
#include <mpi.h>
#include <stdio.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

int main(int count, char **words) {
  static char library[1 << 14];
  int size;
  if (count > 1) {
    MPI_Init(&count, &words);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("world=%d\n", size);
#ifdef MPIX_CUDA_AWARE_SUPPORT
    printf("cuda_now=%d\n", MPIX_Query_cuda_support());
#endif
    fflush(stdout);
    return MPI_Finalize();
  }
  printf("compiler=%s\n", __VERSION__);
#if defined(OPEN_MPI)
  printf("header=Open MPI %d.%d.%d\n", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
#elif defined(MPICH_VERSION)
  printf("header=MPICH %s\n", MPICH_VERSION);
#else
  printf("header=MPI %d.%d\n", MPI_VERSION, MPI_SUBVERSION);
#endif
#ifdef MPIX_CUDA_AWARE_SUPPORT
  printf("cuda_aware=%d\n", MPIX_CUDA_AWARE_SUPPORT);
#endif
#ifdef MPIX_GPU_SUPPORT_CUDA
  printf("gpu_query=1\n");
#endif
  MPI_Get_library_version(library, &size);
  printf("library=%s\n", library);
  return 0;
}
