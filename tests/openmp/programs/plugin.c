// A library with its own image.
#include <omp.h>

int calls = 40;
#pragma omp declare target to(calls)

int run(void) {
  int result[100] = {0};
#pragma omp target map(from : result)
  result[99] = omp_is_initial_device() ? -1 : ++calls;
  return result[99];
}
