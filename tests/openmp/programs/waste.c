// Sends the same table on every iteration, and gets it back unchanged.
#include "check.h"

int main(void) {
  static int table[1024], state[1024];
  for (int i = 0; i < 1024; i++) table[i] = i;
  for (int step = 0; step < 10; step++) {
    state[0] += 100;
#line 50
#pragma omp target map(tofrom : table, state)
    state[1] += table[1];
  }
  CHECK(state[1] == 10);

  // Each of these copies changes the host's memory, although it brings the same bytes.
  static int result[1024];
  for (int step = 0; step < 3; step++) {
    result[0] = -1;
#pragma omp target map(from : result)
    for (int i = 0; i < 1024; i++) result[i] = 7;
  }
  puts("ok");
}
