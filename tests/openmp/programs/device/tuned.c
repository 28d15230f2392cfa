// Kernels whose machine code shows what the device link does for NVIDIA. They are not run.
#include <math.h>

typedef struct {
  double parts[12];
} Record;

void copied(Record *to, const Record *from, int n) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < n; i++) to[i] = from[n - 1 - i];
}

// The array stays in registers only if the loop is unrolled, for which it is too large by LLVM's own measure.
void unrolled(double *values, int n) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < n; i++) {
    double terms[9] = {values[i]};
    for (int k = 1; k < 9; k++) terms[k] = exp(terms[k - 1]) + log(terms[k / 2]);
    values[i] = terms[8];
  }
}

void pairs(float *forces, const float (*bodies)[10], int n) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < n; i++) {
    float force = 0;
    for (int j = 0; j < n; j++) {
      float x = bodies[j][0] - bodies[i][0], y = bodies[j][1] - bodies[i][1], z = bodies[j][2] - bodies[i][2];
      force += bodies[j][9] * (x * x + y * y + z * z);
    }
    forces[i] = force;
  }
}

int main(void) {}
