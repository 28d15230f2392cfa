// What the programs for the device runtime share. They check with `assert`, which also works in a kernel.
#include "../check.h"
#include <assert.h>

#define PRAGMA(...) _Pragma(#__VA_ARGS__)

// Team sizes around those of warps and wavefronts, which generic kernels also have room for.
static const int SIZES[] = {1, 2, 5, 32, 33, 64, 67, 96};
#define FOR_EACH_SIZE(size)                                                    \
  for (int at_ = 0, size; at_ < 8 && (size = SIZES[at_]); at_++)

// A call that the optimiser cannot see through keeps a kernel in generic mode.
#pragma omp begin declare target
static inline void stay_generic(void) {
  void *volatile nothing = NULL;
  free(nothing);
}
#pragma omp end declare target

#define RUN(test) (fprintf(stderr, "%s\n", #test), test())

static inline int finish(void) {
  check_offloading();
  puts("ok");
  return 0;
}
