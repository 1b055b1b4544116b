// CUB's radix sort, for ordinary.py.

#include <cub/device/device_radix_sort.cuh>

extern "C" int sort_keys(const unsigned* keys, unsigned* sorted, void* scratch, int room, int n,
                         cudaStream_t stream) {
    size_t bytes = room;
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, sorted, n, 0, 32, stream);
}
