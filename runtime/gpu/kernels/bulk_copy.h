// Hopper's bulk copy engine (TMA), and blocks in which one thread drives it while the first warpgroups compute.

// The driver's description of a tensor, and of the box of it that one copy takes. What lies outside reads as 0.
struct ALIGNED(64) TensorMap { u64 words[16]; };

constexpr int GROUP_THREADS = 4 * WAVE;

// STAGES buffers in shared memory, which are filled and used in turn. Each thread has its own position.
template <int STAGES> struct Ring {
    static constexpr int BARRIER_BYTES = 16 * STAGES;
    u32 barriers, stage = 0, lap = 0;

    DEVICE explicit Ring(char* shared) : barriers(shared_address(shared)) {}
    DEVICE u32 full() const { return barriers + 16 * stage; }
    DEVICE u32 empty() const { return full() + 8; }

    // By one thread, before the block synchronizes. A stage is free once `users` waves have released it.
    DEVICE void initialize(u32 users) const {
        UNROLL for (int i = 0; i < 2 * STAGES; i++) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barriers + 8 * i), "r"(i % 2 ? users : 1));
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    // Returns the position that it leaves.
    DEVICE Ring advance() {
        const Ring left = *this;
        if (++stage == STAGES) stage = 0, lap ^= 1;
        return left;
    }
    DEVICE void skip(u32 count) { lap ^= (stage + count) / STAGES % 2, stage = (stage + count) % STAGES; }

    static DEVICE void await(u32 barrier, u32 parity) {
        asm volatile("{\n.reg .pred done;\nagain: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra again;\n}"
                     :: "r"(barrier), "r"(parity) : "memory");
    }
    DEVICE void await_full() const { await(full(), lap); }
    DEVICE void await_empty() const { await(empty(), lap ^ 1); }

    // Waits until the stage is free. It is full again once copies have brought `bytes`.
    DEVICE void claim(u32 bytes) const {
        await_empty();
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(full()), "r"(bytes) : "memory");
    }

    // By a whole wave. Each of the cluster's BLOCKS blocks is told, as each copies a part of the stage.
    template <int BLOCKS = 1> DEVICE void release() const {
        if (lane_id() >= BLOCKS) return;
        if constexpr (BLOCKS == 1) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(empty()) : "memory");
        else {
            asm volatile("{\n.reg .b32 theirs;\nmapa.shared::cluster.u32 theirs, %0, %1;\n"
                         "mbarrier.arrive.shared::cluster.b64 _, [theirs];\n}" :: "r"(empty()), "r"(lane_id()) : "memory");
        }
    }
};

// Starts copies of boxes to `to`, whose bytes count towards `barrier`. Coordinates are from the innermost axis.
struct BoxCopy {
    const TensorMap& map;
    char* to;
    u32 barrier;

#define BOX_COPY(rank, form, operands, ...)                                                                         \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" form           \
                 " [%0], [%1, " operands ";" :: "r"(shared_address(to)), "l"(&map), "r"(barrier), __VA_ARGS__ : "memory")

    DEVICE void start(i32 a, i32 b, i32 c) const { BOX_COPY("3d", "", "{%3, %4, %5}], [%2]", "r"(a), "r"(b), "r"(c)); }
    DEVICE void start(i32 a, i32 b, i32 c, i32 d) const {
        BOX_COPY("4d", "", "{%3, %4, %5, %6}], [%2]", "r"(a), "r"(b), "r"(c), "r"(d));
    }
    // To the same place in each of the cluster's blocks.
    template <int BLOCKS> DEVICE void start(i32 a, i32 b, i32 c, i32 d, i32 e) const {
        if constexpr (BLOCKS == 1) BOX_COPY("5d", "", "{%3, %4, %5, %6, %7}], [%2]", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e));
        else {
            BOX_COPY("5d", ".multicast::cluster", "{%3, %4, %5, %6, %7}], [%2], %8", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e),
                     "h"((u16)((1 << BLOCKS) - 1)));
        }
    }
    // One tap of successive windows, from the one at `corner`.
    DEVICE void start_windows(Window::Corner corner, i32 channel, u16 dy, u16 dx) const {
        BOX_COPY("4d", ".im2col", "{%3, %4, %5, %6}], [%2], {%7, %8}", "r"(channel), "r"(corner.x), "r"(corner.y),
                 "r"(corner.image), "h"(dx), "h"(dy));
    }
};

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map)); }

// Calls `consume` in the first GROUPS warpgroups, and `produce` in the thread after them. If that has a whole
// warpgroup, its registers go to the others.
template <int THREADS, int GROUPS, class Produce, class Consume> DEVICE void specialize(Produce produce, Consume consume) {
    constexpr bool LENDS = THREADS == (GROUPS + 1) * GROUP_THREADS;
    static_assert(!LENDS || GROUPS == 2, "three warpgroups start with 168 registers");
    if (threadIdx.x >= GROUPS * GROUP_THREADS) {
        if constexpr (LENDS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == GROUPS * GROUP_THREADS) produce();
    } else {
        if constexpr (LENDS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume();
    }
}
