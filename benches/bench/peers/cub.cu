// CUB's device-wide algorithms behind one C signature, for with_cub.py.
//
// Each returns a cudaError_t. With a null `scratch` it only sets `bytes` to the scratch it needs.

#include <cub/device/device_histogram.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

struct Positive {
    __host__ __device__ bool operator()(float x) const { return x > 0.0f; }
};

extern "C" {

int cub_version() { return CUB_VERSION; }

int prefix_sum(void* scratch, size_t* bytes, const float* x, int n, float* y, int*,
               cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(scratch, *bytes, x, y, n, stream);
}

int histogram(void* scratch, size_t* bytes, const float* x, int n, int* counts, int*,
              cudaStream_t stream) {
    return cub::DeviceHistogram::HistogramEven(scratch, *bytes, x, counts, 257, -1.0f, 1.0f, n,
                                               stream);
}

int compaction(void* scratch, size_t* bytes, const float* x, int n, float* y, int* count,
               cudaStream_t stream) {
    return cub::DeviceSelect::If(scratch, *bytes, x, y, count, n, Positive{}, stream);
}
}
