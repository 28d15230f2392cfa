// A second file, which must see the state of the kernels in regions.c.
#include <omp.h>

#pragma omp begin declare target
int place_seen_elsewhere(void) {
  return 1000000 * omp_get_level() + 1000 * omp_get_num_threads() + omp_get_thread_num();
}

void count_elsewhere(int *counts, int n) {
#pragma omp for schedule(dynamic, 3)
  for (int i = 0; i < n; i++) counts[i]++;
}

int threads_forked_elsewhere(int wanted) {
  int threads = 0;
#pragma omp parallel num_threads(wanted)
#pragma omp atomic
  threads++;
  return threads;
}
#pragma omp end declare target
