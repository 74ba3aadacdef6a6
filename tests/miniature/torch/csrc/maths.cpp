extern "C" {
void dgesv_(int*, int*, double*, int*, int*, double*, int*, int*);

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
