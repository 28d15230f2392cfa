// Prints from kernels, and then fails in the way that the argument names.
#include "common.h"

int main(int count, char **arguments) {
  char name[] = "mapped";
  puts("before");
#pragma omp target
  printf("%d %5.2f %s %s %lld %c %#x%%\n", -3, 2.5f, "constant", name, 1LL << 40, 'z', 255);
#pragma omp target teams distribute parallel for num_teams(2)
  for (int i = 0; i < 300; i++) printf("line %d of many\n", i);
  puts("after");
  int is_assert = count > 1 && !strcmp(arguments[1], "assert"), is_error = count > 1 && !is_assert;
#pragma omp target parallel num_threads(70)
  {
    assert(!is_assert || omp_get_thread_num() != 69);
    if (is_error) {
#pragma omp error at(execution) severity(fatal) message("as was asked")
    }
  }
  return finish();
}
