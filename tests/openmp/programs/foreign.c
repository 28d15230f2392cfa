// Registers any file as its image, as a compiler would, and launches with any version of the arguments.
// Further arguments are the `requires` flags of its source files.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct entry { void *address; const char *name; uint64_t size, flags; };
struct image { char *start, *end; struct entry *first, *last; };
struct descriptor { int count; struct image *images; struct entry *first, *last; };
void __tgt_register_lib(struct descriptor *);
int __tgt_target_kernel(void *, int64_t, int, int, void *, void *);

int main(int argc, char **argv) {
  static char bytes[1 << 20], region;
  FILE *file = argc >= 3 && argc <= 5 ? fopen(argv[1], "rb") : NULL;
  if (!file) return 1;
  struct entry entries[3] = {{&region, "region"}}, *end = entries + 1;
  for (int i = 3; i < argc; i++) *end++ = (struct entry){NULL, "", 0, (uint64_t)atoi(argv[i]) << 32 | 0x10};
  struct image image = {bytes, bytes + fread(bytes, 1, sizeof bytes, file), entries, end};
  __tgt_register_lib(&(struct descriptor){1, &image, entries, end});
  uint64_t arguments[13] = {atoi(argv[2])};
  if (__tgt_target_kernel(NULL, -1, -1, 0, &region, arguments)) fputs("the region runs on the host\n", stderr);
}
