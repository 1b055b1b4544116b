// The loops whose accesses the data chooses, for irregular.py.

#include <cuda_runtime.h>

namespace {

// A depth that is not negative sorts as its bits do, and the index below it decides ties.
__global__ void splat(const int* __restrict__ pixel, const float* __restrict__ z,
                      unsigned long long* packed, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) atomicMin(packed + pixel[i], (unsigned long long)__float_as_uint(z[i]) << 32 | i);
}

__global__ void unpack(const unsigned long long* __restrict__ packed, float* depth, int* id,
                       int pixels) {
    int p = blockIdx.x * 256 + threadIdx.x;
    if (p >= pixels) return;
    unsigned long long both = packed[p];
    depth[p] = __uint_as_float(min((unsigned)(both >> 32), __float_as_uint(1.0f)));
    id[p] = (int)both;
}

constexpr int MOST_GROUPS = 1024;

// The table has a row each for the sums, the counts, and the maxima as integers in the same order.
__global__ void aggregate(const int* __restrict__ key, const float* __restrict__ value, int* table,
                          int n, int groups) {
    __shared__ float sum[MOST_GROUPS];
    __shared__ int count[MOST_GROUPS];
    __shared__ unsigned largest[MOST_GROUPS];
    for (int g = threadIdx.x; g < groups; g += 512) {
        sum[g] = 0;
        count[g] = 0;
        largest[g] = 0;
    }
    __syncthreads();
    auto tally = [&](int g, float v) {
        unsigned bits = __float_as_uint(v);
        atomicAdd(sum + g, v);
        atomicAdd(count + g, 1);
        atomicMax(largest + g, bits >> 31 ? ~bits : bits | 0x80000000u);
    };
    int first = blockIdx.x * 512 + threadIdx.x;
    for (int i = first; i < n / 4; i += gridDim.x * 512) {
        int4 keys = ((const int4*)key)[i];
        float4 values = ((const float4*)value)[i];
        tally(keys.x, values.x);
        tally(keys.y, values.y);
        tally(keys.z, values.z);
        tally(keys.w, values.w);
    }
    if (first < n % 4) tally(key[n - 1 - first], value[n - 1 - first]);
    __syncthreads();
    for (int g = threadIdx.x; g < groups; g += 512) {
        atomicAdd((float*)table + g, sum[g]);
        atomicAdd(table + groups + g, count[g]);
        atomicMax((unsigned*)table + 2 * groups + g, largest[g]);
    }
}

constexpr float CUTOFF = 2.5f;
constexpr int ROOM = 32;

__device__ int cell_of(float coordinate) { return (int)(coordinate * (1 / CUTOFF)); }

__global__ void bin(const float* __restrict__ at, int* count, int* members, int n, int side) {
    int i = blockIdx.x * 128 + threadIdx.x;
    if (i >= n) return;
    int c = (cell_of(at[3 * i]) * side + cell_of(at[3 * i + 1])) * side + cell_of(at[3 * i + 2]);
    int slot = atomicAdd(count + c, 1);
    if (slot < ROOM) members[c * ROOM + slot] = i;
}

__global__ void sum_forces(const float* __restrict__ at, const int* __restrict__ count,
                           const int* __restrict__ members, float* force, int n, int side) {
    int i = blockIdx.x * 128 + threadIdx.x;
    if (i >= n) return;
    float px = at[3 * i], py = at[3 * i + 1], pz = at[3 * i + 2], fx = 0, fy = 0, fz = 0;
    int cx = cell_of(px), cy = cell_of(py), cz = cell_of(pz);
    for (int x = max(cx - 1, 0); x < min(cx + 2, side); x++) {
        for (int y = max(cy - 1, 0); y < min(cy + 2, side); y++) {
            for (int z = max(cz - 1, 0); z < min(cz + 2, side); z++) {
                int c = (x * side + y) * side + z, filled = min(count[c], ROOM);
                for (int slot = 0; slot < filled; slot++) {
                    int j = members[c * ROOM + slot];
                    float dx = px - at[3 * j], dy = py - at[3 * j + 1], dz = pz - at[3 * j + 2];
                    float squared = dx * dx + dy * dy + dz * dz;
                    if (j != i && squared < CUTOFF * CUTOFF) {
                        float inverse = 1.0f / squared, sixth = inverse * inverse * inverse;
                        float strength = 24.0f * inverse * sixth * (2.0f * sixth - 1.0f);
                        fx += strength * dx;
                        fy += strength * dy;
                        fz += strength * dz;
                    }
                }
            }
        }
    }
    force[3 * i] = fx;
    force[3 * i + 1] = fy;
    force[3 * i + 2] = fz;
}

__global__ void expand(const int* __restrict__ start, const int* __restrict__ to, int* distance,
                       int* last, int n, int level) {
    int u = blockIdx.x * 256 + threadIdx.x;
    bool changed = false;
    if (u < n && distance[u] == level) {
        for (int e = start[u]; e < start[u + 1]; e++) {
            if (distance[to[e]] < 0) {
                distance[to[e]] = level + 1;
                changed = true;
            }
        }
    }
    if (__syncthreads_or(changed) && threadIdx.x == 0) *last = level + 1;
}

}  // namespace

extern "C" int bfs(const int* start, const int* to, int* distance, int* last, int n,
                   cudaStream_t stream) {
    cudaMemsetAsync(distance, 0xff, n * sizeof *distance, stream);
    cudaMemsetAsync(distance, 0, sizeof *distance, stream);
    cudaMemsetAsync(last, 0, sizeof *last, stream);
    for (int level = 0, reached = 0; reached == level; level++) {
        expand<<<(n + 255) / 256, 256, 0, stream>>>(start, to, distance, last, n, level);
        cudaMemcpyAsync(&reached, last, sizeof reached, cudaMemcpyDeviceToHost, stream);
        cudaStreamSynchronize(stream);
    }
    return cudaGetLastError();
}

extern "C" int zbuffer(const int* pixel, const float* z, unsigned long long* packed, float* depth,
                       int* id, int n, int pixels, cudaStream_t stream) {
    cudaMemsetAsync(packed, 0xff, pixels * sizeof *packed, stream);
    splat<<<(n + 255) / 256, 256, 0, stream>>>(pixel, z, packed, n);
    unpack<<<(pixels + 255) / 256, 256, 0, stream>>>(packed, depth, id, pixels);
    return cudaGetLastError();
}

extern "C" int groupby(const int* key, const float* value, int* table, int n, int groups,
                       cudaStream_t stream) {
    // As many as an H100 holds at once.
    const int MOST_BLOCKS = 528;
    if (groups > MOST_GROUPS) return cudaErrorInvalidValue;
    cudaMemsetAsync(table, 0, 3 * groups * sizeof *table, stream);
    aggregate<<<min(n / 2048 + 1, MOST_BLOCKS), 512, 0, stream>>>(key, value, table, n, groups);
    return cudaGetLastError();
}

extern "C" int lj_cells(const float* at, int* count, int* members, float* force, int n, int side,
                        cudaStream_t stream) {
    cudaMemsetAsync(count, 0, side * side * side * sizeof *count, stream);
    bin<<<(n + 127) / 128, 128, 0, stream>>>(at, count, members, n, side);
    sum_forces<<<(n + 127) / 128, 128, 0, stream>>>(at, count, members, force, n, side);
    return cudaGetLastError();
}
