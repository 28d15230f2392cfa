// A program without OpenMP, for which a plugin brings in libomp and libomptarget.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  void *plugin = dlopen(argv[argc - 1], RTLD_NOW);
  if (!plugin || ((int (*)(void))dlsym(plugin, "run"))() != 41) return 1;
  dlclose(plugin);
  puts(dlopen(argv[argc - 1], RTLD_NOW | RTLD_NOLOAD) ? "still loaded" : "ok");
}
