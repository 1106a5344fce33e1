// Everything that is spelled differently in HIP, CUDA and plain C++, apart from the matrix instructions.
//
// The generator defines, ahead of this file: API (API_HIP, API_CUDA or API_CPP), WAVE (lanes per wave), UNIT (the
// matrix instruction), HAS_DOT4 and CUDA_ARCH (80 for sm_80; 0 elsewhere). Nothing is included: compilers differ in
// which headers they can find.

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
#define DEVICE __device__ inline __attribute__((always_inline))
#endif
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#if API == API_CUDA
#define ALIGNED(bytes) __align__(bytes)
#define ENTRY(threads, resident) extern "C" __global__ void __launch_bounds__(threads, resident)
#else
#define ENTRY(threads, resident) extern "C" __global__ __launch_bounds__(threads) void
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#endif

template <class A, class B> struct Same { static constexpr bool value = false; };
template <class A> struct Same<A, A> { static constexpr bool value = true; };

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
template <class T> DEVICE T shuffle_xor(T x, int mask) { return __shfl_xor_sync(0xffffffffu, x, mask); }

// Dynamic, because a static array may not exceed 48 KiB.
#define SHARED_TILES(name, bytes) extern __shared__ __align__(1024) char name[]

#else

DEVICE f32 widen(f16 x) { return (f32)bits_as<_Float16>(x); }
DEVICE f16 round_to_f16(f32 x) { return bits_as<f16>((_Float16)x); }
DEVICE f32 quick_exp2(f32 x) { return exp2f(x); }
#if API == API_HIP
DEVICE f32 quick_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
template <class T> DEVICE T shuffle_xor(T x, int mask) { return __shfl_xor(x, mask); }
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

// Copies from device to shared memory, 16 bytes at a time, that overlap with arithmetic. `start` begins one (or
// writes zeros without reading, if not `valid`), `commit_copies` closes a group of them, and `land` with
// `await_copies<N>` completes all but the latest N groups. Where the hardware has no such copy the bytes wait in
// registers, and N must be 0.
#if API == API_CUDA
struct ALIGNED(16) Chunk { u32 word[4]; };
#else
typedef u32 Chunk __attribute__((vector_size(16)));  // As a struct it would end up in scratch memory.
#endif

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

struct ChunkCopy {
    Chunk held;
    DEVICE void start(char*, const void* from, bool valid) {
        held = Chunk{};
        if (valid) held = *(const Chunk*)from;
    }
    DEVICE void land(char* to) { *(Chunk*)to = held; }
};
DEVICE void commit_copies() {}
template <int PENDING> DEVICE void await_copies() { static_assert(PENDING == 0, "registers hold one group"); }

#endif
