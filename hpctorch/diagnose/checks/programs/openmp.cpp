#if defined(__GNUC__) && !defined(__clang__) && !defined(__NVCOMPILER) && !defined(__INTEL_COMPILER)
// The profiler's CUPTI refers to this, and only GNU's OpenMP has it.
extern "C" int acc_get_device_type();
int (*device_type)() = acc_get_device_type;
#endif

extern "C" int probe() {
  int sum = 0;
#pragma omp parallel for reduction(+ : sum) num_threads(2)
  for (int i = 0; i < 10; i++) sum += i;
  return sum != 45;
}
