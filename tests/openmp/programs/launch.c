// Teams, threads and reductions. The arguments are the most teams and threads that the environment allows.
#include "check.h"

static void sum_with(int teams, int threads) {
  long sum = 0;
#pragma omp target teams distribute parallel for num_teams(teams) thread_limit(threads) reduction(+ : sum)
  for (int i = 0; i < 500; i++) sum += i;
  CHECK(sum == 124750);
}

int main(int argc, char **argv) {
  check_offloading();
  int teams = 0, threads = 0;
#pragma omp target teams map(tofrom : teams, threads)
#pragma omp parallel
  if (omp_get_team_num() == 0 && omp_get_thread_num() == 0) teams = omp_get_num_teams(), threads = omp_get_num_threads();
  CHECK(argc == 3 && teams >= 1 && teams <= atoi(argv[1]) && threads >= 1 && threads <= atoi(argv[2]));
  sum_with(3, 5);
  sum_with(0, 0);
  sum_with(-4, -9);
  sum_with(2, 1 << 20);
  puts("ok");
}
