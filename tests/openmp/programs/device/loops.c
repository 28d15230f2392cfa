// Every schedule gives out each iteration once, to the thread that it names, and copies out the last value.
#include "common.h"

enum { MOST = 1100 };
static int counts[MOST], owners[MOST];

static void check_once(int n) {
  for (int i = 0; i < MOST; i++) CHECK(counts[i] == (i < n));
  memset(counts, 0, sizeof counts);
}

#define VISIT(type, n)                                                         \
  for (type i = 0; i < (type)n; i++)                                           \
  counts[i]++, owners[i] = 1000 * omp_get_team_num() + omp_get_thread_num(), last = i

// `owner` is 1000 for each team, plus the thread, or -1 if the schedule leaves it open.
#define TRY(type, owner, ...)                                                  \
  for (int n = 3; n <= MOST; n = n * 19 + 1) {                                 \
    int last = -1;                                                             \
    PRAGMA(omp target __VA_ARGS__ lastprivate(last) map(last))                 \
    VISIT(type, n);                                                            \
    check_once(n), assert(last == n - 1);                                      \
    for (int i = 0; i < n; i++) CHECK((owner) < 0 || owners[i] == (owner));    \
  }

#define SCHEDULES(type)                                                        \
  TRY(type, i % 70, parallel for num_threads(70))                              \
  TRY(type, i / 4 % 7, parallel for num_threads(7) schedule(static, 4))        \
  TRY(type, -1, parallel for schedule(dynamic, 3))                             \
  TRY(type, -1, parallel for num_threads(9) schedule(guided))                  \
  TRY(type, i / 64 % 3 * 1000 + i % 64, teams distribute parallel for num_teams(3) thread_limit(64))

static void types(void) {
  SCHEDULES(int) SCHEDULES(unsigned) SCHEDULES(long) SCHEDULES(unsigned long)
}

#define LEAGUE teams distribute parallel for num_teams(3) thread_limit(64)

static void leagues(void) {
  TRY(int, -1, teams distribute parallel for)
  TRY(int, -1, teams distribute parallel for simd)
  TRY(int, i / 64 % 3 * 1000 + i % 64 / 5, LEAGUE schedule(static, 5))
  TRY(int, i / 100 % 3 * 1000 + i % 100 % 64, LEAGUE dist_schedule(static, 100))
  TRY(int, -1, LEAGUE schedule(static))
  TRY(int, -1, LEAGUE schedule(dynamic))
  TRY(int, -1, LEAGUE schedule(auto))
  TRY(int, -1, LEAGUE dist_schedule(static) schedule(guided, 2))
  TRY(int, -1, LEAGUE num_threads(n % 7 + 1))
  TRY(int, -1, LEAGUE if (parallel : n < 0))
  TRY(int, i / 9 % 4 * 1000, teams distribute num_teams(4) dist_schedule(static, 9))
  TRY(int, -1, teams distribute simd num_teams(5))
  TRY(int, -1, parallel for schedule(static))
}

static void runtime_schedules(void) {
  for (int kind = omp_sched_static; kind <= omp_sched_auto; kind++)
    for (int chunk = 0; chunk <= 6; chunk += 6) {
      int last = -1;
#pragma omp target map(last)
      {
        omp_set_schedule(kind, chunk);
#pragma omp parallel num_threads(37)
        {
          omp_sched_t seen;
          int size;
          omp_get_schedule(&seen, &size);
          assert(seen == kind && (chunk == 0 || size == chunk));
#pragma omp for schedule(runtime) lastprivate(last)
          VISIT(int, 500);
        }
      }
      check_once(500), assert(last == 499);
      for (int i = 0; i < 500; i++) CHECK(kind != omp_sched_static || !chunk || owners[i] == i / 6 % 37);
    }
}

static void loops_without_waiting(void) {
#pragma omp target teams num_teams(2)
#pragma omp parallel
  for (int part = omp_get_team_num(); part < 10; part += 2) {
#pragma omp for schedule(dynamic) nowait
    for (int i = 0; i < 100; i++) counts[100 * part + i]++;
  }
  check_once(1000);
}

#define IN_ORDER(...)                                                          \
  FOR_EACH_SIZE(size) {                                                        \
    int next = 0, last = -1;                                                   \
    PRAGMA(omp target parallel for ordered num_threads(size) map(next, last) lastprivate(last) __VA_ARGS__) \
    for (int i = 0; i < 140; i++) {                                            \
      last = i, counts[i]++;                                                   \
      if (i % 7 == 3) continue;                                                \
      PRAGMA(omp ordered)                                                      \
      assert(next <= i), next = i + 1;                                         \
    }                                                                          \
    check_once(140), assert(next == 140 && last == 139);                       \
  }

static void ordered(void) {
  IN_ORDER(schedule(static)) IN_ORDER(schedule(static, 3)) IN_ORDER(schedule(dynamic)) IN_ORDER(schedule(guided, 2))
  int sums[200] = {0};
#pragma omp target parallel for ordered(1)
  for (int i = 1; i < 200; i++) {
#pragma omp ordered depend(sink : i - 1)
    sums[i] = sums[i - 1] + i;
#pragma omp ordered depend(source)
  }
  CHECK(sums[199] == 199 * 100);
}

int main(void) {
  RUN(types), RUN(leagues), RUN(runtime_schedules), RUN(loops_without_waiting), RUN(ordered);
  return finish();
}
