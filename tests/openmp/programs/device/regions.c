// Parallel regions in both modes, and the constructs and queries within them. Link it with elsewhere.c.
#include "common.h"

#pragma omp begin declare target
int place_seen_elsewhere(void);
void count_elsewhere(int *counts, int n);
int threads_forked_elsewhere(int wanted);

// Each round reads what the neighbour wrote in the one before.
static void pass_around(int *ring, int size) {
  int me = omp_get_thread_num();
  assert(omp_get_num_threads() == size && me < size && omp_in_parallel() == (size > 1));
  assert(place_seen_elsewhere() == 1000000 + 1000 * size + me);
  ring[me] = me;
  for (int round = 1; round <= 3; round++) {
#pragma omp barrier
    int next = ring[(me + 1) % size];
    assert(next == (me + round) % size);
#pragma omp barrier
    ring[me] = next;
  }
}
#pragma omp end declare target

static void barriers(void) {
  int ring[128], counts[50] = {0};
  FOR_EACH_SIZE(size) {
#pragma omp target parallel num_threads(size)
    pass_around(ring, size);
#pragma omp target
    {
      stay_generic();
#pragma omp parallel num_threads(size)
      pass_around(ring, size);
#pragma omp parallel num_threads(size)
      count_elsewhere(counts, 50);
      assert(threads_forked_elsewhere(size) == size);
    }
  }
  for (int i = 0; i < 50; i++) CHECK(counts[i] == 8);
}

// The optimiser turns this kernel into SPMD, in which a region may have fewer threads than the block.
static void regions_between_serial_code(void) {
  FOR_EACH_SIZE(size) {
    int seen[2][128] = {0}, steps[2] = {0};
#pragma omp target teams num_teams(2)
    {
      int team = omp_get_team_num(), first[128];
      steps[team]++;
#pragma omp parallel num_threads(size)
      {
        first[omp_get_thread_num()] = steps[team];
#pragma omp barrier
        seen[team][omp_get_thread_num()] = first[size - 1 - omp_get_thread_num()];
      }
      steps[team]++;
#pragma omp parallel if (size < 0)
      steps[team] += omp_get_num_threads();
    }
    for (int i = 0; i < 256; i++) CHECK(seen[i / 128][i % 128] == (i % 128 < size) && steps[i / 128] == 3);
  }
}

static void nesting(void) {
#pragma omp target
  {
    assert(omp_get_level() == 0 && !omp_in_parallel() && omp_get_team_size(0) == 1 && omp_get_team_size(1) == -1);
#pragma omp parallel num_threads(7)
    {
      int outer = omp_get_thread_num(), sum = 0;
#pragma omp parallel num_threads(3) reduction(+ : sum)
      {
        assert(omp_get_level() == 2 && omp_get_active_level() == 1 && omp_in_parallel());
        assert(omp_get_num_threads() == 1 && omp_get_thread_num() == 0);
        assert(omp_get_ancestor_thread_num(1) == outer && omp_get_ancestor_thread_num(2) == 0);
        assert(omp_get_team_size(1) == 7 && omp_get_ancestor_thread_num(3) == -1);
#pragma omp for schedule(dynamic)
        for (int i = 0; i <= outer; i++) sum += i;
      }
      assert(sum == outer * (outer + 1) / 2 && omp_get_thread_num() == outer && omp_get_level() == 1);
    }
  }
}

static void control_variables(void) {
#pragma omp target
  {
    omp_set_num_threads(6);
#pragma omp parallel
    {
      assert(omp_get_num_threads() == 6 && omp_get_max_threads() == 6);
      omp_set_num_threads(10 + omp_get_thread_num());
#pragma omp task
      omp_set_num_threads(1);
#pragma omp barrier
      assert(omp_get_max_threads() == 10 + omp_get_thread_num());
    }
    assert(omp_get_max_threads() == 6);
    omp_set_max_active_levels(0);
#pragma omp parallel
    assert(omp_get_num_threads() == 1 && omp_get_level() == 1 && omp_get_active_level() == 0);
  }
  int devices = omp_get_num_devices(), last = devices - 1;
#pragma omp target device(last)
  assert(omp_get_device_num() == last && omp_get_num_devices() == devices && omp_get_initial_device() == devices);
#pragma omp target teams num_teams(3) thread_limit(40)
#pragma omp parallel
  assert(omp_get_num_teams() == 3 && omp_get_team_num() < 3 && omp_get_thread_limit() == 40);
}

static void one_thread_constructs(void) {
  FOR_EACH_SIZE(size) {
    int singles = 0, masked = -1, sections[3] = {0}, last = 0;
#pragma omp target parallel num_threads(size) map(singles, masked, last)
    {
      int number = -1;
      double table[40];
#pragma omp single copyprivate(number, table)
      {
        number = ++singles + 41;
        for (int i = 0; i < 40; i++) table[i] = i / 2.0;
      }
      assert(number == 42 && table[0] == 0 && table[39] == 19.5);
#pragma omp masked filter(size - 1)
      masked = omp_get_thread_num();
#pragma omp sections lastprivate(last)
      {
        sections[0]++, last = 1;
#pragma omp section
        sections[1]++, last = 2;
#pragma omp section
        sections[2]++, last = 3;
      }
    }
    CHECK(singles == 1 && masked == size - 1 && last == 3);
    CHECK(sections[0] == 1 && sections[1] == 1 && sections[2] == 1);
  }
}

static void lend(int **borrowed) {
  int own = 100 + omp_get_thread_num();
  // clang moves a variable off the stack only if a region uses it.
#pragma omp parallel
  if (own == 139) *borrowed = &own;
#pragma omp barrier
  assert(**borrowed == 139);
#pragma omp barrier
}

// Locals that are too large for shared memory, and one of a worker that the others use.
static void shared_variables(void) {
#pragma omp target
  {
    stay_generic();
    int large[3000], *borrowed;
#pragma omp parallel num_threads(40)
    {
#pragma omp for
      for (int i = 0; i < 3000; i++) large[i] = i;
      lend(&borrowed);
    }
    assert(large[0] == 0 && large[2999] == 2999);
  }
}

static void clock_runs_in_seconds(void) {
  double start = omp_get_wtime(), on_device = 0;
#pragma omp target map(on_device)
  {
    double first = omp_get_wtime();
    assert(omp_get_wtick() > 0 && omp_get_wtick() < 1e-6);
    while (on_device < 0.05) on_device = omp_get_wtime() - first;
  }
  CHECK(omp_get_wtime() - start >= 0.049);
}

int main(void) {
  RUN(barriers), RUN(regions_between_serial_code), RUN(nesting), RUN(control_variables);
  RUN(one_thread_constructs), RUN(shared_variables), RUN(clock_runs_in_seconds);
  return finish();
}
