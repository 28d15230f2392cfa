// Unified shared memory. Without a device that has it, the regions run on the host.
#pragma omp requires unified_shared_memory
#include "check.h"

int global = 1;
#pragma omp declare target to(global)

int main(void) {
  int x = 1, copied = 1, *p = &x, has_device = omp_get_num_devices() > 0;
  global = 2;
#pragma omp target map(to : x) map(close, to : copied)
  x += global++ + *p + copied++;
  CHECK(x == 5 && global == 3 && copied == (has_device ? 1 : 2));
  puts(has_device ? "ok" : "no device");
}
