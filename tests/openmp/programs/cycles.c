// Loads, runs and unloads a library a number of times, and checks that nothing grows.
#include "check.h"
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>

struct usage { long heap, files, mapped; };

static struct usage measure(void) {
  struct usage usage = {mallinfo2().uordblks};
  DIR *files = opendir("/proc/self/fd");
  while (readdir(files)) usage.files++;
  closedir(files);
  FILE *pages = fopen("/proc/self/statm", "r");
  CHECK(fscanf(pages, "%ld", &usage.mapped) == 1);
  fclose(pages);
  return usage;
}

static void cycle(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  CHECK(library);
  int (*run)(void) = dlsym(library, "run"), *calls = dlsym(library, "calls");
  CHECK(run() == 41 && run() == 42 && PRESENT(calls));
  CHECK(!dlclose(library) && !PRESENT(calls));
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
#ifdef WITH_REGION
  check_offloading();
#endif
  int count = atoi(argv[2]);
  for (int i = 0; i < 50; i++) cycle(argv[1]);
  struct usage before = measure();
  for (int i = 0; i < count; i++) cycle(argv[1]);
  struct usage after = measure();
  fprintf(stderr, "growth: %ld bytes, %ld files, %ld pages\n", after.heap - before.heap, after.files - before.files,
          after.mapped - before.mapped);
  // The smallest block that could leak each time has 32 bytes, and the smallest mapping one page.
  // ROCr keeps up to 16 bytes for each image that was ever loaded.
  CHECK(after.heap - before.heap < 24 * count && after.files == before.files && after.mapped - before.mapped < count / 2);
  puts("ok");
}
