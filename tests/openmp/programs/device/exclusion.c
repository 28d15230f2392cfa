// `critical`, locks and atomics among all threads of all teams. The arguments are the teams, and the threads of each
// that contend for one lock.
#include "common.h"

static int teams, contenders;

// `teams` allows these constructs only in a function.
#pragma omp begin declare target
static void take_one(int *count) {
#pragma omp critical
  --*count;
}

static void flush_all(void) {
#pragma omp flush
}
#pragma omp end declare target

static void critical(void) {
  int unnamed = 0, named = 0, inner = 0;
#pragma omp target teams num_teams(teams) thread_limit(70) map(unnamed, named, inner)
#pragma omp parallel
  {
#pragma omp critical
    unnamed++;
    if (omp_get_thread_num() % 10 == 3) {
#pragma omp critical(first) hint(omp_sync_hint_contended)
      {
        named++;
#pragma omp critical(second)
        inner += 2;
      }
    }
  }
  CHECK(unnamed == 70 * teams && named == 7 * teams && inner == 14 * teams);
#pragma omp target teams num_teams(teams) map(unnamed)
  {
    stay_generic();
    take_one(&unnamed);
  }
  CHECK(unnamed == 69 * teams);
}

static void locks(void) {
  omp_lock_t simple, each[64];
  omp_nest_lock_t nested;
  int counts[2] = {0}, of_each[64] = {0};
#pragma omp target data map(alloc : simple, nested, each)
  {
#pragma omp target
    {
      omp_init_lock(&simple), omp_init_nest_lock(&nested);
      for (int i = 0; i < 64; i++) omp_init_lock(&each[i]);
      assert(omp_test_lock(&simple) && !omp_test_lock(&simple));
      omp_unset_lock(&simple);
    }
#pragma omp target teams num_teams(teams) thread_limit(contenders)
#pragma omp parallel
    {
      omp_set_lock(&simple);
      counts[0]++;
      omp_unset_lock(&simple);
      omp_set_nest_lock(&nested), omp_set_nest_lock(&nested);
      assert(omp_test_nest_lock(&nested) == 3);
      omp_unset_nest_lock(&nested), omp_unset_nest_lock(&nested);
      counts[1]++;
      omp_unset_nest_lock(&nested);
    }
    // The lanes of a wavefront want different locks, which other wavefronts want in another order.
#pragma omp target teams num_teams(teams) thread_limit(64)
#pragma omp parallel
    {
      int index = (omp_get_thread_num() + 17 * omp_get_team_num()) % 64;
      omp_set_lock(&each[index]);
      of_each[index]++;
      omp_unset_lock(&each[index]);
    }
  }
  CHECK(counts[0] == teams * contenders && counts[1] == counts[0]);
  for (int i = 0; i < 64; i++) CHECK(of_each[i] == teams);
}

static void atomics(void) {
  enum { TEAMS = 3, THREADS = 34, ALL = TEAMS * THREADS };
  struct {
    int ticket, most, swapped, flipped, winners;
    char bytes[3];
    short small;
    double sum, least;
    _Complex double wide, copy;
    _Complex float narrow;
    float gap;
    _Complex float unaligned;
  } v = {.flipped = 3, .least = 1e9};
  int tickets[ALL] = {0};
#pragma omp target teams distribute parallel for num_teams(TEAMS) thread_limit(THREADS)
  for (int i = 0; i < ALL; i++) {
    int mine, has_won;
    _Complex double seen;
#pragma omp atomic capture
    mine = v.ticket++;
    tickets[mine]++;
#pragma omp atomic compare
    if (v.most < i) { v.most = i; }
#pragma omp atomic compare
    if (v.least > i + 0.5) { v.least = i + 0.5; }
#pragma omp atomic compare capture
    {
      has_won = v.swapped == 0;
      if (has_won) { v.swapped = i + 1; }
    }
#pragma omp atomic seq_cst
    v.winners += has_won != 0;
#pragma omp atomic
    v.flipped = 10 - v.flipped;
#pragma omp atomic
    v.bytes[i % 3]++;
#pragma omp atomic
    v.small -= 2;
#pragma omp atomic
    v.sum += 0.5;
#pragma omp atomic capture
    seen = v.wide += __builtin_complex(1.0, 2.0);
#pragma omp atomic write
    v.copy = seen;
#pragma omp atomic read
    seen = v.copy;
    assert(__imag__ seen == 2 * __real__ seen);
    // On the member itself, clang makes an instruction that its own back ends refuse.
    _Complex float *narrow = &v.narrow;
#pragma omp atomic
    *narrow += __builtin_complex(1.0f, -1.0f);
#pragma omp atomic
    v.unaligned = __builtin_complex(1.0f, 3.0f) + v.unaligned;
  }
  for (int i = 0; i < ALL; i++) CHECK(tickets[i] == 1);
  CHECK(v.most == ALL - 1 && v.least == 0.5 && v.winners == 1 && v.flipped == 3);
  CHECK(v.bytes[0] == THREADS && v.bytes[2] == THREADS && v.small == -2 * ALL && v.sum == ALL / 2.0);
  CHECK(v.wide == ALL * __builtin_complex(1.0, 2.0) && v.narrow == ALL * __builtin_complex(1.0f, -1.0f));
  CHECK(v.unaligned == ALL * __builtin_complex(1.0f, 3.0f));
}

static void flush(void) {
  int message = 0, is_sent = 0, received = 0;
#pragma omp target teams num_teams(2) map(message, is_sent, received)
  if (omp_get_team_num() == 0) {
    message = 42;
    flush_all();
#pragma omp atomic write
    is_sent = 1;
  } else {
    for (int is_there = 0; !is_there;) {
#pragma omp atomic read
      is_there = is_sent;
    }
    flush_all();
    received = message;
  }
  CHECK(received == 42);
}

int main(int count, char **arguments) {
  teams = atoi(arguments[1]), contenders = atoi(arguments[2]);
  RUN(critical), RUN(locks), RUN(atomics), RUN(flush);
  return finish();
}
