// What every test program shares. A program prints "ok" last, so that an early exit cannot pass.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                       \
  do {                                                                         \
    if (!(condition)) {                                                        \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);  \
      _Exit(1);                                                                \
    }                                                                          \
  } while (0)

#define PRESENT(pointer) omp_target_is_present(pointer, omp_get_default_device())

static inline void check_offloading(void) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host);
}

// The value that the device has for a mapped int.
static inline int on_device(int *pointer) {
  int value = 0, device = omp_get_default_device();
  void *there = omp_get_mapped_ptr(pointer, device);
  CHECK(!omp_target_memcpy(&value, there, sizeof value, 0, 0, omp_get_initial_device(), device));
  return value;
}
