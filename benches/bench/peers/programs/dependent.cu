// The loops in which each step needs earlier ones, for dependent.py.

#include <cuda_runtime.h>

namespace {

// Every thread of a block of 256 has to call it.
__device__ void add_to(double* total, double term) {
    __shared__ double of_warp[8];
    for (int reach = 16; reach > 0; reach /= 2) term += __shfl_down_sync(0xffffffffu, term, reach);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = term;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < 8; warp++) term += of_warp[warp];
        atomicAdd(total, term);
    }
}

// In the steps of conjugate gradients, `rr` and `pq` point to this iteration's dot products.
__global__ void begin(const double* b, double* x, double* r, double* p, double* rr, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    double residual = 0;
    if (i < n) {
        x[i] = 0;
        r[i] = p[i] = residual = b[i];
    }
    add_to(rr, residual * residual);
}

__global__ void multiply(const int* __restrict__ start, const int* __restrict__ column,
                         const double* __restrict__ value, const double* __restrict__ p, double* q,
                         double* pq, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    double sum = 0;
    if (i < n) {
        for (int e = start[i]; e < start[i + 1]; e++) sum += value[e] * p[column[e]];
        q[i] = sum;
        sum *= p[i];
    }
    add_to(pq, sum);
}

__global__ void advance(double* __restrict__ x, double* __restrict__ r, const double* p,
                        const double* q, double* rr, const double* pq, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    double alpha = rr[0] / pq[0], residual = 0;
    if (i < n) {
        x[i] += alpha * p[i];
        r[i] = residual = r[i] - alpha * q[i];
    }
    add_to(rr + 1, residual * residual);
}

__global__ void turn(const double* r, double* p, const double* rr, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) p[i] = r[i] + rr[1] / rr[0] * p[i];
}

constexpr int MATCH = 2, MISMATCH = -1, GAP = -1, TILE = 64;

__global__ void score_edges(int* score, int m, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i <= m) score[i * (n + 1)] = GAP * i;
    if (i <= n) score[i] = GAP * i;
}

// The tiles of one antidiagonal, as in Rodinia. A thread takes a row of its tile.
__global__ void score_tiles(const unsigned char* __restrict__ a,
                            const unsigned char* __restrict__ b, int* score, int m, int n,
                            int wave) {
    __shared__ int tile[TILE + 1][TILE + 2];
    __shared__ unsigned char letters[TILE];
    int t = threadIdx.x, top = blockIdx.x * TILE, left = wave * TILE - top, pitch = n + 1;
    if (left < 0 || left >= n) return;
    int rows = min(m - top, TILE), columns = min(n - left, TILE);
    int* corner = score + top * pitch + left;
    unsigned char letter = t < rows ? a[top + t] : 0;
    letters[t] = t < columns ? b[left + t] : 0;
    tile[0][t + 1] = t < columns ? corner[t + 1] : 0;
    tile[t + 1][0] = t < rows ? corner[(t + 1) * pitch] : 0;
    if (t == 0) tile[0][0] = corner[0];
    __syncthreads();
    for (int step = 0; step < 2 * TILE - 1; step++) {
        int j = step - t;
        if (j >= 0 && j < TILE) {
            int paired = tile[t][j] + (letter == letters[j] ? MATCH : MISMATCH);
            tile[t + 1][j + 1] = max(paired, max(tile[t][j + 1], tile[t + 1][j]) + GAP);
        }
        __syncthreads();
    }
    if (t >= columns) return;
#pragma unroll
    for (int i = 1; i <= TILE; i++) {
        if (i <= rows) corner[i * pitch + t + 1] = tile[i][t + 1];
    }
}

__global__ void take_edges(const float* __restrict__ edge, float* distance, int n) {
    int j = blockIdx.x * 256 + threadIdx.x, i = blockIdx.y;
    if (j < n) distance[i * n + j] = i == j ? 0.0f : edge[i * n + j];
}

__global__ void relax(float* distance, int n, int k) {
    int j = blockIdx.x * 256 + threadIdx.x, i = blockIdx.y;
    if (j >= n) return;
    float through = distance[i * n + k] + distance[k * n + j];
    if (through < distance[i * n + j]) distance[i * n + j] = through;
}

}  // namespace

// It waits for the residual only in every eighth iteration.
extern "C" int cg(const int* start, const int* column, const double* value, const double* b,
                  double* x, double* r, double* p, double* q, double* dots, int n, int iterations,
                  cudaStream_t stream) {
    const double SETTLED = 1e-12;
    int blocks = (n + 255) / 256;
    double *rr = dots, *pq = dots + iterations + 1;
    cudaMemsetAsync(dots, 0, 2 * (iterations + 1) * sizeof *dots, stream);
    begin<<<blocks, 256, 0, stream>>>(b, x, r, p, rr, n);
    for (int i = 0; i < iterations; i++) {
        if (i % 8 == 0) {
            double squared = 0;
            cudaMemcpyAsync(&squared, rr + i, sizeof squared, cudaMemcpyDeviceToHost, stream);
            cudaStreamSynchronize(stream);
            if (!(squared > SETTLED)) break;
        }
        multiply<<<blocks, 256, 0, stream>>>(start, column, value, p, q, pq + i, n);
        advance<<<blocks, 256, 0, stream>>>(x, r, p, q, rr + i, pq + i, n);
        turn<<<blocks, 256, 0, stream>>>(r, p, rr + i, n);
    }
    return cudaGetLastError();
}

extern "C" int needleman(const unsigned char* a, const unsigned char* b, int* score, int m, int n,
                         cudaStream_t stream) {
    int down = (m + TILE - 1) / TILE, across = (n + TILE - 1) / TILE;
    score_edges<<<max(m, n) / 256 + 1, 256, 0, stream>>>(score, m, n);
    for (int wave = 0; wave < down + across - 1; wave++) {
        score_tiles<<<down, TILE, 0, stream>>>(a, b, score, m, n, wave);
    }
    return cudaGetLastError();
}

// The plain algorithm, with a launch for each `k`.
extern "C" int floyd(const float* edge, float* distance, int n, cudaStream_t stream) {
    dim3 grid((n + 255) / 256, n);
    take_edges<<<grid, 256, 0, stream>>>(edge, distance, n);
    for (int k = 0; k < n; k++) relax<<<grid, 256, 0, stream>>>(distance, n, k);
    return cudaGetLastError();
}
