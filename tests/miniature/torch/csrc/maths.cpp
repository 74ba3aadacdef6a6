extern "C" {
void dgesv_(int*, int*, double*, int*, int*, double*, int*, int*);

#if defined(USE_CBLAS_DOT) && !defined(WRONG_DOT)
void cblas_zdotu_sub(int, const void*, int, const void*, int, void*);
void complex_dot(const void* x, const void* y, int size, void* result) { cblas_zdotu_sub(size, x, 1, y, 1, result); }
#else
// MKL's way of returning a complex number, which is not OpenBLAS's.
void zdotu_(void*, int*, const void*, int*, const void*, int*);
void complex_dot(const void* x, const void* y, int size, void* result) {
  int one = 1;
  zdotu_(result, &size, x, &one, y, &one);
}
#endif

int solve(double* columns, double* right, int size) {
  int pivots[16], one = 1, status;
  dgesv_(&size, &one, columns, &size, pivots, right, &size, &status);
  return status;
}

void add_scaled(double* target, const double* other, double factor, int count) {
#pragma omp parallel for
  for (int i = 0; i < count; i++) target[i] += factor * other[i];
}

#ifdef USE_SITELIB
int site_answer();
int ask_site() { return site_answer(); }
#endif
}
