// The regular nests that no library has, for regular.py.

#include <cuda_runtime.h>

namespace {

constexpr float OMEGA = 1.2f;

__global__ void collide_and_push(const float* __restrict__ f, float* __restrict__ g, int height,
                                 int width) {
    const int EX[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, EY[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    int x = blockIdx.x * 256 + threadIdx.x, y = blockIdx.y;
    if (x >= width) return;
    float here[9], density = 0, ux = 0, uy = 0;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        here[q] = f[(q * height + y) * width + x];
        density += here[q];
        ux += EX[q] * here[q];
        uy += EY[q] * here[q];
    }
    ux /= density;
    uy /= density;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        float weight = q == 0 ? 4.f / 9 : q < 5 ? 1.f / 9 : 1.f / 36;
        float along = EX[q] * ux + EY[q] * uy;
        float settled =
            weight * density * (1 + 3 * along + 4.5f * along * along - 1.5f * (ux * ux + uy * uy));
        int to_x = x + EX[q], to_y = y + EY[q];
        to_x = to_x < 0 ? width - 1 : to_x == width ? 0 : to_x;
        to_y = to_y < 0 ? height - 1 : to_y == height ? 0 : to_y;
        g[(q * height + to_y) * width + to_x] = here[q] + OMEGA * (settled - here[q]);
    }
}

// Parallel cyclic reduction: a block for each system, and a thread for each of its n <= MOST rows.
template <int MOST>
__global__ void reduce_cyclically(const float* __restrict__ a, const float* __restrict__ b,
                                  const float* __restrict__ c, const float* __restrict__ d,
                                  float* __restrict__ x, int n) {
    __shared__ float lowers[MOST], uppers[MOST], rights[MOST];
    int row = threadIdx.x, at = blockIdx.x * n + row;
    float scale = 1.0f / b[at];
    float lower = row > 0 ? a[at] * scale : 0.0f, upper = row < n - 1 ? c[at] * scale : 0.0f;
    float right = d[at] * scale;
#pragma unroll
    for (int reach = 1; reach < MOST; reach *= 2) {
        lowers[row] = lower;
        uppers[row] = upper;
        rights[row] = right;
        __syncthreads();
        int before = max(row - reach, 0), after = min(row + reach, n - 1);
        scale = 1.0f / (1.0f - lower * uppers[before] - upper * lowers[after]);
        right = (right - lower * rights[before] - upper * rights[after]) * scale;
        lower = -lower * lowers[before] * scale;
        upper = -upper * uppers[after] * scale;
        __syncthreads();
    }
    x[at] = right;
}

__global__ void select_middle(const unsigned char* __restrict__ image,
                              unsigned char* __restrict__ out, int height, int width) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y, window[25];
    if (x >= width - 4 || y >= height - 4) return;
#pragma unroll
    for (int i = 0; i < 25; i++) window[i] = image[(y + i / 5) * width + x + i % 5];
#pragma unroll
    for (int i = 0; i < 13; i++) {
#pragma unroll
        for (int j = 0; j < 25; j++) {
            if (j <= i) continue;
            int least = min(window[i], window[j]);
            window[j] = max(window[i], window[j]);
            window[i] = least;
        }
    }
    out[y * (width - 4) + x] = window[12];
}

}  // namespace

extern "C" int lbm_push(const float* f, float* g, int height, int width, cudaStream_t stream) {
    collide_and_push<<<dim3((width + 255) / 256, height), 256, 0, stream>>>(f, g, height, width);
    return cudaGetLastError();
}

extern "C" int thomas(const float* a, const float* b, const float* c, const float* d, float* x,
                      int systems, int n, cudaStream_t stream) {
    if (n > 256) return cudaErrorInvalidValue;
    auto kernel = n > 128 ? reduce_cyclically<256> : reduce_cyclically<128>;
    kernel<<<systems, n, 0, stream>>>(a, b, c, d, x, n);
    return cudaGetLastError();
}

extern "C" int median(const unsigned char* image, unsigned char* out, int height, int width,
                      cudaStream_t stream) {
    dim3 grid((width + 31) / 32, (height + 7) / 8);
    select_middle<<<grid, dim3(32, 8), 0, stream>>>(image, out, height, width);
    return cudaGetLastError();
}
