// The algorithm of examples/tracer, with a thread for each pixel, for ordinary.py.

#include <cuda_runtime.h>

namespace {

struct V {
    float x, y, z;
};
__device__ V operator+(V a, V b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ V operator-(V a, V b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ V operator*(V a, V b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
__device__ V operator*(float k, V a) { return {k * a.x, k * a.y, k * a.z}; }
__device__ float dot(V a, V b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ V unit(V a) { return (1 / sqrtf(dot(a, a))) * a; }
__device__ V reflect(V a, V normal) { return a - (2 * dot(a, normal)) * normal; }

enum { MATTE, METAL, GLASS };

struct alignas(16) Sphere {
    V centre;
    float radius;
    V colour;
    float amount;
    V unused;
    float kind;
};

struct Philox {
    unsigned stream, drawn = 0;
    uint4 ready;

    __device__ float next() {
        if (drawn % 4 == 0) {
            ready = {drawn / 4, 0, stream, 0};
#pragma unroll
            for (unsigned round = 0; round < 10; round++) {
                unsigned long long low = ready.x * 0xd2511f53ull, high = ready.z * 0xcd9e8d57ull;
                ready = {unsigned(high >> 32) ^ ready.y ^ (1 + round * 0x9e3779b9), unsigned(high),
                         unsigned(low >> 32) ^ ready.w ^ (round * 0xbb67ae85), unsigned(low)};
            }
        }
        unsigned bits = ready.x;
        ready = {ready.y, ready.z, ready.w, 0};
        drawn++;
        return (bits >> 8) * 0x1p-24f;
    }
};

__device__ V scatter(const Sphere& sphere, V along, V normal, Philox& random) {
    float u = random.next(), v = random.next(), z = 2 * u - 1, sin, cos;
    sincosf(6.2831853f * v, &sin, &cos);
    float width = sqrtf(1 - z * z), index = sphere.amount;
    V anywhere = {width * cos, width * sin, z};
    if (sphere.kind == MATTE) return normal + 0.999f * anywhere;
    if (sphere.kind == METAL) return reflect(along, normal) + sphere.amount * anywhere;
    float ratio = dot(along, normal) < 0 ? 1 / index : index;
    if (dot(along, normal) >= 0) normal = -1 * normal;
    float facing = dot(along, normal), grazing = 1 + facing, head_on = (1 - index) / (1 + index);
    head_on *= head_on;
    float mirrored = head_on + (1 - head_on) * grazing * grazing * grazing * grazing * grazing;
    float square = 1 - ratio * ratio * (1 - facing * facing);
    if (square < 0 || u < mirrored) return reflect(along, normal);
    return ratio * along - (ratio * facing + sqrtf(square)) * normal;
}

__device__ V follow(const Sphere* __restrict__ spheres, int count, V from, V along, Philox& random) {
    V share = {1, 1, 1};
    for (int bounce = 0; bounce < 12; bounce++) {
        int nearest = -1;
        float distance = INFINITY;
        for (int i = 0; i < count; i++) {
            float4 ball = *(const float4*)&spheres[i];
            V to = V{ball.x, ball.y, ball.z} - from;
            float ahead = dot(to, along), square = ahead * ahead - dot(to, to) + ball.w * ball.w;
            if (square <= 0) continue;
            float half = sqrtf(square), found = ahead - half > 1e-2f ? ahead - half : ahead + half;
            if (found > 1e-2f && found < distance) nearest = i, distance = found;
        }
        if (nearest < 0) {
            float up = 0.5f + 0.5f * along.y;
            return share * V{1 - 0.5f * up, 1 - 0.3f * up, 1};
        }
        Sphere sphere = spheres[nearest];
        from = from + distance * along;
        along = unit(scatter(sphere, along, unit(from - sphere.centre), random));
        share = share * sphere.colour;
    }
    return {0, 0, 0};
}

__global__ void trace(const Sphere* __restrict__ spheres, V* image, int count, int height, int width,
                      int samples) {
    int x = blockIdx.x * 8 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
    if (x >= width || y >= height) return;
    Philox random{unsigned(y * width + x)};
    V light = {0, 0, 0};
    for (int sample = 0; sample < samples; sample++) {
        float right = (x + random.next() - 0.5f * width) / height;
        float up = 0.35f - (y + random.next()) / height;
        light = light + follow(spheres, count, {0, 2, 10}, unit({right, up, -1.8f}), random);
    }
    image[y * width + x] = (1.0f / samples) * light;
}

}  // namespace

extern "C" int render(const void* spheres, void* image, int count, int height, int width, int samples,
                      cudaStream_t stream) {
    dim3 grid((width + 7) / 8, (height + 7) / 8);
    trace<<<grid, dim3(8, 8), 0, stream>>>((const Sphere*)spheres, (V*)image, count, height, width,
                                           samples);
    return cudaGetLastError();
}
