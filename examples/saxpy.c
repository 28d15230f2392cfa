#include "portable.h"

KERNEL saxpy(int n, float a, const float *x, float *y) {
  FOR_EACH(i, n) y[i] = a * x[i] + y[i];
}
