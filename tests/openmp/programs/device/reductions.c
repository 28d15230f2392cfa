// Reductions for any number of threads and teams, and any size of record.
#include "common.h"

typedef struct {
  char tag;
  long sums[37];
} Record;
#pragma omp begin declare target
static void add(Record *to, Record *from) {
  to->tag |= from->tag;
  for (int i = 0; i < 37; i++) to->sums[i] += from->sums[i];
}
#pragma omp end declare target
#pragma omp declare reduction(merge:Record : add(&omp_out, &omp_in)) initializer(omp_priv = (Record){0})

static void within_a_team(void) {
  FOR_EACH_SIZE(size) {
    long sum = 1;
    char most = 0;
    short parity = 0;
    float halves = 0;
#pragma omp target parallel num_threads(size) reduction(+ : sum, halves) reduction(max : most) reduction(^ : parity)
    sum += (1L << 40) + omp_get_thread_num(), halves += 0.5, most = omp_get_thread_num(), parity ^= 0x101;
    CHECK(sum == 1 + ((long)size << 40) + size * (size - 1) / 2 && halves == size / 2.0);
    CHECK(most == size - 1 && parity == size % 2 * 0x101);
#pragma omp target
    {
      stay_generic();
      int first = 0, second = 0;
#pragma omp parallel num_threads(size)
      {
#pragma omp for reduction(+ : first) nowait
        for (int i = 0; i < 200; i++) first += i;
#pragma omp for reduction(+ : second) schedule(dynamic)
        for (int i = 0; i < 200; i++) second += 2;
        assert(first == 19900 && second == 400);
      }
    }
  }
}

static void across_teams(int teams, int threads) {
  int n = 3 * teams * threads + 7, rows = 2 * teams + 1, bins[5] = {0};
  long sum = 0;
#pragma omp target teams distribute parallel for num_teams(teams) thread_limit(threads) reduction(+ : sum, bins)
  for (int i = 0; i < n; i++) sum += i, bins[i % 5]++;
  CHECK(sum == (long)n * (n - 1) / 2 && bins[0] == (n + 4) / 5 && bins[4] == n / 5);

  sum = 0;
#pragma omp target teams distribute num_teams(teams) thread_limit(threads) reduction(+ : sum)
  for (int row = 0; row < rows; row++) {
#pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < 50; i++) sum += row;
  }
  CHECK(sum == 50L * rows * (rows - 1) / 2);

  sum = 0;
#pragma omp target teams num_teams(teams) reduction(+ : sum)
  stay_generic(), sum += omp_get_team_num() + 1;
  CHECK(sum == (long)teams * (teams + 1) / 2);

  // Here clang gives each thread its own copy of the team's variable.
  sum = 0;
#pragma omp target teams num_teams(teams) thread_limit(threads) reduction(+ : sum)
#pragma omp parallel
#pragma omp atomic
  sum++;
  CHECK(sum == (long)teams * threads);
}

static void large_records(void) {
  Record record = {0};
#pragma omp target teams distribute parallel for num_teams(5) thread_limit(70) reduction(merge : record)
  for (int i = 0; i < 740; i++) record.sums[i % 37]++, record.tag |= 1 << i % 7;
  CHECK(record.tag == 0x7f && record.sums[0] == 20 && record.sums[36] == 20);
}

static void default_shapes(void) {
  for (int n = 0; n < 20000; n = n * 13 + 1) {
    double sum = 0, looped = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += i;
#pragma omp target teams loop reduction(+ : looped)
    for (int i = 0; i < n % 1000; i++) looped++;
    CHECK(sum == n * (n - 1.0) / 2 && looped == n % 1000);
  }
}

// The argument is a further number of teams to try.
int main(int count, char **arguments) {
  RUN(within_a_team), RUN(large_records), RUN(default_shapes);
  across_teams(1, 1), across_teams(2, 33), across_teams(7, 128), across_teams(101, 5);
  if (count > 1) across_teams(atoi(arguments[1]), 128);
  return finish();
}
