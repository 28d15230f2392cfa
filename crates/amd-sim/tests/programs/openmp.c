// OpenMP constructs whose answers are known, for LLVM's own runtimes on the simulated GPUs.
#include <omp.h>
#include <stdio.h>

#define N 3000

static int failures;

static void expect(const char *what, double found, double wanted) {
  if (found == wanted) return;
  printf("%s: found %g, expected %g\n", what, found, wanted);
  failures++;
}

#pragma omp declare target
static int depth_sum(int n) { return n ? n + depth_sum(n - 1) : 0; }
int offset = 5;
#pragma omp end declare target

static void on_device(int device) {
  static float x[N], y[N];
  for (int i = 0; i < N; i++) x[i] = i, y[i] = 1;
#pragma omp target teams distribute parallel for device(device) map(to : x) map(tofrom : y)
  for (int i = 0; i < N; i++) y[i] += 2 * x[i];
  for (int i = 0; i < N; i++) expect("saxpy", y[i], 2 * i + 1);

  double sum = 0;
  long largest = 0;
#pragma omp target teams distribute parallel for device(device) reduction(+ : sum) reduction(max : largest)
  for (int i = 0; i < N; i++) sum += i / 2.0, largest = i % 977 > largest ? i % 977 : largest;
  expect("sum", sum, N * (N - 1) / 4.0);
  expect("max", largest, 976);

  int bins[10] = {0};
  float total = 0;
#pragma omp target teams distribute parallel for device(device) schedule(static, 7) map(tofrom : bins, total)
  for (int i = 0; i < N; i++) {
#pragma omp atomic
    bins[i % 10]++;
#pragma omp atomic
    total += 0.5f;
  }
  for (int i = 0; i < 10; i++) expect("histogram", bins[i], N / 10);
  expect("atomic float", total, N / 2);

  // Serial code around the parallel regions makes a generic-mode kernel, whose workers wait for the main thread.
  int entered = 0, threads = 0, on_host = 1, recursed = 0;
#pragma omp target device(device) map(tofrom : entered, threads, on_host, recursed) thread_limit(128)
  {
    on_host = omp_is_initial_device();
    recursed = depth_sum(offset + 15);
#pragma omp parallel
    {
#pragma omp critical
      entered++;
#pragma omp barrier
#pragma omp single
      threads = omp_get_num_threads();
    }
  }
  expect("on the host", on_host, 0);
  expect("recursion", recursed, 210);
  expect("more than one thread", threads > 1, 1);
  expect("critical", entered, threads);
}

int main(void) {
  expect("devices", omp_get_num_devices(), 2);
  on_device(0);
  on_device(1);

  int sent = 42, received = 0, host = omp_get_initial_device();
  int *first = omp_target_alloc(sizeof sent, 0), *second = omp_target_alloc(sizeof sent, 1);
  omp_target_memcpy(first, &sent, sizeof sent, 0, 0, 0, host);
  omp_target_memcpy(second, first, sizeof sent, 0, 0, 1, 0);
  omp_target_memcpy(&received, second, sizeof sent, 0, 0, host, 1);
  expect("copy between devices", received, sent);
  return failures != 0;
}
