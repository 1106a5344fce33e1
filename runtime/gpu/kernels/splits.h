// Lets the last of several blocks combine what all have left in memory.

// Adds 1, after this thread's earlier accesses and before its later ones. Returns the old count.
DEVICE u32 count_in_order(u32* counter) {
    u32 count;
#if CUDA_ARCH >= 70
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;" : "=r"(count) : "l"(counter) : "memory");
#else
    __threadfence();
    count = atomicAdd(counter, 1u);
    __threadfence();
#endif
    return count;
}

// Whether every other block with this `blockIdx.x` has been here, and its stores can be read. `counters` are 0 between
// kernels, and `shared` is a word of shared memory.
DEVICE bool arrives_last(u32* counters, u32* shared) {
    // From gfx90a on, a barrier does not wait for a wave's stores, and thread 0's fence waits only for its own.
    if (API == API_HIP) __threadfence();
#if API == API_HIP && defined(__clang__)
    // If the stores are done by then, hiprtc 6.3 drops the fence's wait for gfx942's write-back. It cannot drop this one.
    if (WAVE == 64) asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
    __syncthreads();
    if (threadIdx.x == 0) {
        const bool last = count_in_order(counters + blockIdx.x) == gridDim.y - 1;
        if (last) counters[blockIdx.x] = 0;
        *shared = last;
    }
    __syncthreads();
    return *shared;
}
