// Only compiled, so that its instructions can be counted, alone and beside a kernel that needs all of the runtime.
#include <omp.h>
#include <stdio.h>

void saxpy(int n, float a, float *x, float *y) {
#pragma omp target teams distribute parallel for map(to : x[0 : n]) map(tofrom : y[0 : n])
  for (int i = 0; i < n; i++) y[i] += a * x[i];
}

void guarded(int *count) {
#pragma omp target parallel map(count[0 : 1])
#pragma omp critical
  count[0] += 12345;
}

#ifdef WITH_GENERIC
void generic(int n) {
#pragma omp target
  {
    omp_set_num_threads(n);
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < n; i++) printf("%d\n", i);
  }
}
#endif

int main(void) { return 0; }
