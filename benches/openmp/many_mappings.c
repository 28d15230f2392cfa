// How the cost of finding a mapping grows with the number that are live.
// Build with: clang -O2 -fopenmp -fopenmp-targets=x86_64-unknown-linux-gnu
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 1000000, LOOKUPS = 1000000 };

int main(void) {
  long *cells = calloc(2 * MOST, sizeof(long)), live = 0, found = 0, asked = 0;
  int device = omp_get_default_device(), on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  puts("mappings  is_present, ns  enter and exit, ns");
  for (long count = 1000; count <= MOST; count *= 10) {
    for (; live < count; live++) {
#pragma omp target enter data map(alloc : cells[2 * live : 1])
    }
    // A large prime stride visits the mappings in no order that a cache could follow.
    double start = omp_get_wtime();
    for (long i = 0; i < LOOKUPS; i++, asked++)
      found += omp_target_is_present(&cells[2 * (i * 7919 % count)], device);
    double middle = omp_get_wtime();
    for (long i = 0; i < LOOKUPS; i++) {
#pragma omp target data map(alloc : cells[2 * (i * 7919 % count) : 1])
      {}
    }
    double end = omp_get_wtime();
    printf("%8ld %15.0f %19.0f\n", count, (middle - start) * 1e9 / LOOKUPS, (end - middle) * 1e9 / LOOKUPS);
  }
  return on_host || found != asked;
}
