// What `nowait` and `depend` cost: chains of regions, and a pipeline of copies and kernels on pinned memory.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 7, LINKS = 1000, PARTS = 32, PART = 1 << 21 };

void *llvm_omp_target_alloc_host(size_t, int);

static void chain(int *values, int items) {
  for (int link = 0; link < LINKS; link++) {
#pragma omp target teams distribute parallel for nowait depend(inout : *values)
    for (int i = 0; i < items; i++) values[i]++;
  }
}

static void pipeline(int *values, int items) {
  for (int *part = values; part < values + PARTS * items; part += items) {
#pragma omp target update to(part[ : items]) nowait depend(out : *part)
#pragma omp target teams distribute parallel for nowait depend(inout : *part)
    for (int i = 0; i < items; i++) part[i]++;
#pragma omp target update from(part[ : items]) nowait depend(in : *part)
  }
}

static int compare(const void *left, const void *right) {
  double difference = *(const double *)left - *(const double *)right;
  return (difference > 0) - (difference < 0);
}

static double median_seconds(void (*work)(int *, int), int *values, int items) {
  double times[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double start = omp_get_wtime();
    work(values, items);
#pragma omp taskwait
    times[round] = omp_get_wtime() - start;
  }
  qsort(times, ROUNDS, sizeof *times, compare);
  return times[ROUNDS / 2];
}

int main(void) {
  int *values = llvm_omp_target_alloc_host(sizeof *values * PARTS * PART, omp_get_default_device());
  for (int i = 0; i < PARTS * PART; i++) values[i] = 0;
#pragma omp target data map(values[ : PARTS * PART])
  {
    printf("pipeline: %.2f ms\n", 1e3 * median_seconds(pipeline, values, PART));
    for (long items = 1 << 12; items <= 1 << 24; items <<= 12)
      printf("chain of %ld items: %.2f us a region\n", items, 1e6 * median_seconds(chain, values, items) / LINKS);
  }
  if (values[0] == ROUNDS * (2 * LINKS + 1) && values[PARTS * PART - 1] == ROUNDS) return 0;
  puts("wrong result");
  return 1;
}
