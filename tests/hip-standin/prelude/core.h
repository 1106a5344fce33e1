// HIP's keywords, indices, barriers and atomics, for a host C++ compiler.
// `__global__`, `__launch_bounds__` and `__shared__` are rewritten after preprocessing, by source.rs.

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) ((condition) ? (void)0 : __builtin_trap())

typedef __SIZE_TYPE__ size_t;
constexpr int warpSize = STANDIN_WAVE;

namespace standin {

struct Index { unsigned x, y, z; };

// Completes a wave operation, given each lane's operands. A lane that takes no part is null.
typedef void Resolve(void** lanes);

// Shared with lanes.rs, which fills it in.
struct Context {
    Index thread, block, block_size, grid_size;
    unsigned lane;
    void (*wait)(unsigned line, Resolve* resolve, void* operands);
    void (*claim_shared)(const volatile void* start, size_t size);
};
static Context context;

// Read by module.rs.
struct Entry {
    Context* context;
    void (*call)(void** arguments);
    size_t max_threads, argument_count, argument_sizes[64];
};

template <auto kernel> struct InOrder {
    template <class... A> __forceinline__ InOrder(A&... arguments) { kernel(arguments...); }
};

template <auto kernel, class... A> void call(void** arguments) {
    InOrder<kernel>{*static_cast<A*>(*arguments++)...};
}

template <auto kernel, class... A> constexpr Entry entry(void (*)(A...), size_t max_threads = 1024, size_t = 0) {
    return {&context, call<kernel, A...>, max_threads, sizeof...(A), {sizeof(A)...}};
}

template <class T> inline bool claim(T& variable) {
    if (context.claim_shared) context.claim_shared(&variable, sizeof variable);
    return true;
}

template <class T> struct Identity { typedef T type; };
template <class T> using Same = typename Identity<T>::type;

// Lanes change only at barriers and wave operations, so a plain update is atomic.
template <class T> inline T exchange(T* address, Same<T> value) {
    T old = *address;
    *address = value;
    return old;
}

}  // namespace standin

extern "C" __attribute__((visibility("default"))) const char standin_target[] = STANDIN_TARGET;

static const standin::Index& threadIdx = standin::context.thread;
static const standin::Index& blockIdx = standin::context.block;
static const standin::Index& blockDim = standin::context.block_size;
static const standin::Index& gridDim = standin::context.grid_size;

inline void __syncthreads(unsigned line = __builtin_LINE()) { standin::context.wait(line, nullptr, nullptr); }
inline void __builtin_amdgcn_s_barrier(unsigned line = __builtin_LINE()) { __syncthreads(line); }
inline void __threadfence() { __asm__ volatile("" ::: "memory"); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline void __builtin_amdgcn_fence(int, const char*) { __threadfence(); }

template <class T> inline T atomicExch(T* p, standin::Same<T> v) { return standin::exchange(p, v); }
template <class T> inline T atomicAdd(T* p, standin::Same<T> v) { return standin::exchange(p, *p + v); }
template <class T> inline T atomicSub(T* p, standin::Same<T> v) { return standin::exchange(p, *p - v); }
template <class T> inline T atomicAnd(T* p, standin::Same<T> v) { return standin::exchange(p, *p & v); }
template <class T> inline T atomicOr(T* p, standin::Same<T> v) { return standin::exchange(p, *p | v); }
template <class T> inline T atomicXor(T* p, standin::Same<T> v) { return standin::exchange(p, *p ^ v); }
template <class T> inline T atomicMin(T* p, standin::Same<T> v) { return standin::exchange(p, v < *p ? v : *p); }
template <class T> inline T atomicMax(T* p, standin::Same<T> v) { return standin::exchange(p, v > *p ? v : *p); }
inline unsigned atomicInc(unsigned* p, unsigned last) { return standin::exchange(p, *p >= last ? 0 : *p + 1); }
template <class T> inline T atomicCAS(T* p, standin::Same<T> expected, standin::Same<T> v) {
    return standin::exchange(p, *p == expected ? v : *p);
}

template <class T> inline T __ldg(const T* p) { return *p; }
#ifndef __clang__
template <class T> inline T __builtin_nontemporal_load(const T* p) { return *(const volatile T*)p; }
template <class T> inline void __builtin_nontemporal_store(standin::Same<T> v, T* p) { *p = v; }
#endif

extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);
