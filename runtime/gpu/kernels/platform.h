// Everything that differs between HIP, CUDA and plain C++, apart from the matrix instructions.
//
// The generator defines, ahead of this file: API (API_HIP, API_CUDA or API_CPP), WAVE (lanes per wave), UNIT (the
// matrix instruction), HAS_DOT2, HAS_DOT4 and CUDA_ARCH (80 for sm_80; 0 elsewhere). Nothing is included: compilers differ in
// which headers they can find.

// The second try, for a compiler that refuses the dot products which its target was thought to have.
#ifdef NO_DOT_PRODUCTS
#undef HAS_DOT2
#undef HAS_DOT4
#endif

#if API == API_HIP
#define AMD_HAS(builtin) __has_builtin(__builtin_amdgcn_##builtin)
#else
#define AMD_HAS(builtin) 0
#endif

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// Storage only: arithmetic on these is done in f32.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#if API == API_CPP
#define DEVICE inline
#else
#define DEVICE __device__ inline INLINED
#endif
#define INLINED __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#if API == API_CUDA
#define ALIGNED(bytes) __align__(bytes)
#define ENTRY(threads, resident) extern "C" __global__ void __launch_bounds__(threads, resident)
#else
// HIP's second bound counts the waves on each of a compute unit's four SIMDs.
#define ENTRY(threads, resident) \
    extern "C" __global__ __launch_bounds__(threads, ((resident) * (threads) / WAVE + 3) / 4) void
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#endif

template <class A, class B> struct Same { static constexpr bool value = false; };
template <class A> struct Same<A, A> { static constexpr bool value = true; };
template <bool FIRST, class A, class B> struct Choice { typedef A Type; };
template <class A, class B> struct Choice<false, A, B> { typedef B Type; };

// Calls `body(Index<i>())` for each i in [FIRST, END): for loops so long that a compiler may decline to unroll them.
template <int I> struct Index { static constexpr int value = I; };
template <int FIRST, int END, class Body> DEVICE void for_each(const Body& body) {
    if constexpr (FIRST + 1 == END) body(Index<FIRST>());
    else for_each<FIRST, (FIRST + END) / 2>(body), for_each<(FIRST + END) / 2, END>(body);
}

template <class To, class From> DEVICE To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
    To to;
#if API == API_CUDA
    memcpy(&to, &from, sizeof to);
#else
    __builtin_memcpy(&to, &from, sizeof to);
#endif
    return to;
}

#if API == API_CUDA

DEVICE f32 widen(f16 x) {
    f32 y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}
DEVICE f16 round_to_f16(f32 x) {
    f16 y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
    return y;
}
DEVICE f32 quick_exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
DEVICE f32 quick_reciprocal(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
// Of two pairs of f16.
DEVICE u32 subtract_pairs(u32 a, u32 b) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
template <class T> DEVICE T shuffle_xor(T x, int mask) { return __shfl_xor_sync(0xffffffffu, x, mask); }
DEVICE bool any_lane(bool condition) { return __any_sync(0xffffffffu, condition); }

// Dynamic, because a static array may not exceed 48 KiB.
#define SHARED_TILES(name, bytes) extern __shared__ __align__(1024) char name[]

#else

DEVICE f32 widen(f16 x) { return (f32)bits_as<_Float16>(x); }
DEVICE f16 round_to_f16(f32 x) { return bits_as<f16>((_Float16)x); }
#if AMD_HAS(exp2f)
DEVICE f32 quick_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }  // exp2f takes five more to make denormals.
#else
DEVICE f32 quick_exp2(f32 x) { return exp2f(x); }
#endif
#if API == API_HIP
// Adds the products of two pairs of f16.
DEVICE f32 dot2(u32 a, u32 b, f32 sum) {
    typedef _Float16 Pair __attribute__((vector_size(4)));
    const Pair x = bits_as<Pair>(a), y = bits_as<Pair>(b);
#if HAS_DOT2
    return __builtin_amdgcn_fdot2(x, y, sum, false);
#else
    return (f32)x[1] * (f32)y[1] + ((f32)x[0] * (f32)y[0] + sum);
#endif
}
DEVICE u32 subtract_pairs(u32 a, u32 b) {
    typedef _Float16 Pair __attribute__((vector_size(4)));
    return bits_as<u32>(bits_as<Pair>(a) - bits_as<Pair>(b));
}
DEVICE f32 quick_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
template <class T> DEVICE T shuffle_xor(T x, int mask) { return __shfl_xor(x, mask); }
DEVICE bool any_lane(bool condition) { return __any(condition); }
#define SHARED_TILES(name, bytes) __shared__ ALIGNED(16) char name[bytes]
#else
DEVICE f32 quick_reciprocal(f32 x) { return 1.0f / x; }
#endif

#endif

DEVICE f32 widen(bf16 x) { return bits_as<f32>((u32)x.bits << 16); }
DEVICE bf16 round_to_bf16(f32 x) {
    bf16 y;
#if CUDA_ARCH >= 80
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
#else
    u32 bits = bits_as<u32>(x);
    y.bits = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return y;
}

// Stops the compiler from taking a pointer's sum apart and adding it up again, in 64 bits, at every use.
template <class T> DEVICE const T* settled(const T* pointer) {
#if API == API_CUDA
    asm("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

// On Hopper a kernel starts while the one before it still runs. Until this returns it may read constants only.
DEVICE void await_inputs() {
#if CUDA_ARCH >= 90
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// For a kernel that is given the address of its arguments, which are written before any kernel of the run starts.
// Such kernels are short, so the next ones are let in at once to fetch their weights.
template <class Arguments> DEVICE const Arguments& fetch_arguments(const Arguments* __restrict__ arguments) {
#if API == API_CUDA
#if CUDA_ARCH >= 90
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    __shared__ u64 words[sizeof(Arguments) / 8];
    for (u32 i = threadIdx.x; i < sizeof(Arguments) / 8; i += blockDim.x) words[i] = ((const u64*)arguments)[i];
    __syncthreads();
    return *(const Arguments*)words;
#else
    return *arguments;
#endif
}

// Asks for memory to be brought into the L2 cache. Both numbers are multiples of 16.
DEVICE void prefetch(const void* from, u32 bytes) {
#if CUDA_ARCH >= 90
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
#endif
}

// Hopper runs the BLOCKS blocks of a cluster together, and they can write one another's shared memory.
template <int BLOCKS> struct Cluster {
    static DEVICE void synchronize() {
#if CUDA_ARCH >= 90
        if constexpr (BLOCKS > 1) return (void)__cluster_barrier_arrive(), __cluster_barrier_wait();
#endif
#if API == API_CUDA || API == API_HIP
        __syncthreads();
#endif
    }
    template <class T> static DEVICE T* in_block(T* shared, u32 block) {
#if CUDA_ARCH >= 90
        if constexpr (BLOCKS > 1) return (T*)__cluster_map_shared_rank(shared, block);
#endif
        return shared;
    }
};

// Copies from device to shared memory, 16 bytes at a time, that overlap with arithmetic. `start` begins one (or
// writes zeros without reading, if not `valid`), `commit_copies` closes a group of them, and `land` with
// `await_copies<N>` completes all but the latest N groups. Where the hardware has no such copy the bytes wait in
// registers, and N must be 0.
#if API == API_CUDA
struct ALIGNED(16) Chunk { u32 word[4]; };
#else
typedef u32 Chunk __attribute__((vector_size(16)));  // As a struct it would end up in scratch memory.
#endif

// For weights, which are read once in a long time.
DEVICE Chunk read_streaming(const char* from) {
#if CUDA_ARCH >= 80
    Chunk c;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(c.word[0]), "=r"(c.word[1]), "=r"(c.word[2]), "=r"(c.word[3]) : "l"(from));
    return c;
#else
    return *(const Chunk*)from;
#endif
}

// `bits & mask | set`, which NVIDIA's compiler would do in two instructions.
DEVICE u32 mask_and_set(u32 bits, u32 mask, u32 set) {
#if API == API_CUDA
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(set));
    return bits;
#else
    return (bits & mask) | set;
#endif
}

// Stops AMD's compiler from moving instructions across this point. It would gather reads until registers spill.
DEVICE void keep_order() {
#if AMD_HAS(sched_barrier)
    __builtin_amdgcn_sched_barrier(0);
#endif
}

// Hides where a value came from, so that what follows from it is worked out here rather than kept in registers.
DEVICE u32 afresh(u32 value) {
#if API == API_HIP && defined(__clang__)
    asm volatile("" : "+v"(value));
#endif
    return value;
}

// Left to itself, AMD's compiler splits some of these reads into words, which then meet in the same banks.
DEVICE Chunk read_shared(const char* from) {
#if API == API_HIP && defined(__clang__)
    return *(const volatile __attribute__((address_space(3))) Chunk*)from;
#else
    return *(const Chunk*)from;
#endif
}

struct RegisterCopy {
    Chunk held;
    DEVICE void start(char*, const void* from, bool valid) {
        held = Chunk{};
        if (valid) held = *(const Chunk*)from;
    }
    DEVICE void land(char* to) { *(Chunk*)to = held; }
};

#if CUDA_ARCH >= 80

DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

struct ChunkCopy {
    DEVICE void start(char* to, const void* from, bool valid) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0));
    }
    DEVICE void land(char*) {}
};
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }
template <int PENDING> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
#if CUDA_ARCH == 90
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // wgmma reads through another path
#endif
}

#else

typedef RegisterCopy ChunkCopy;
DEVICE void commit_copies() {}
template <int PENDING> DEVICE void await_copies() { static_assert(PENDING == 0, "registers hold one group"); }

#endif
