#include "portable.h"

KERNEL empty(void) {}
