// Cancellation ends work early if OMP_CANCELLATION is true, and otherwise changes nothing.
#include "common.h"

static int is_on;

static void loops(void) {
  FOR_EACH_SIZE(size) {
    int done[2] = {0};
#pragma omp target parallel num_threads(size)
    {
      assert(omp_get_cancellation() == is_on);
#pragma omp for schedule(dynamic)
      for (int i = 0; i < 3000; i++) {
#pragma omp cancel for if (i % 100 == 0)
#pragma omp atomic
        done[0]++;
#pragma omp cancellation point for
      }
#pragma omp for
      for (int i = 0; i < 200; i++) {
#pragma omp cancel for if (i < 0)
#pragma omp cancellation point for
#pragma omp atomic
        done[1]++;
      }
    }
    CHECK((is_on ? done[0] < 2900 : done[0] == 3000) && done[1] == 200);
  }
}

#pragma omp begin declare target
static int threads_past_cancel(int size) {
  int past = 0, sum = 0;
// With both constructs, clang 22 writes a branch that it can read back only if its optimiser has removed it.
#ifdef __OPTIMIZE__
#pragma omp parallel num_threads(size) reduction(+ : sum)
#else
#pragma omp parallel num_threads(size) firstprivate(sum)
#endif
  {
#pragma omp cancel parallel if (omp_get_thread_num() % 3 == 0)
#pragma omp barrier
#pragma omp cancellation point parallel
#pragma omp atomic
    past++;
    sum++;
  }
  return past;
}
#pragma omp end declare target

static void regions(void) {
  FOR_EACH_SIZE(size) {
#pragma omp target
    {
      assert(threads_past_cancel(size) == (is_on ? 0 : size));
      int sum = 0;
#pragma omp parallel num_threads(size) reduction(+ : sum)
      sum++;
      assert(sum == size);
    }
  }
}

static void groups(void) {
  int ran = 0;
#pragma omp target map(ran)
  for (int group = 0; group < 2; group++) {
#pragma omp taskgroup
    for (int i = 0; i < 10; i++) {
#pragma omp task shared(ran, i)
      {
        ran++;
#pragma omp cancel taskgroup if (i == 3)
      }
    }
  }
  CHECK(ran == (is_on ? 8 : 20));
}

int main(void) {
  is_on = omp_get_cancellation();
  RUN(loops), RUN(regions), RUN(groups);
  return finish();
}
