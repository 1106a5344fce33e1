// NVIDIA's `mma.sync`: a wave multiplies two fragments of 16 rows and adds the product to 16x16 sums,
// sums[row][column] += left[row][k] * right[column][k]. A row is 32 bytes of f16, bf16, bytes, or f32 that is taken as
// tf32. Whatever the type, `k` counts pairs of bytes.
//
// A lane holds SUMS of the sums. They lie in LANE_ROWS different rows and come in runs of RUN neighbouring columns.
// Four neighbouring lanes hold the same rows.
// `as_left` turns sums into the left fragment of a further product, which is what attention needs.

DEVICE u32 lane_id() { return threadIdx.x % WAVE; }

struct Unit {
    static constexpr int SUMS = 8, LANE_ROWS = 2, RUN = 2;
    typedef Pack<f32, SUMS> Sums;
    struct Fragment { u32 word[4]; };

    static DEVICE int row_slot(int j) { return j / 2 % 2; }
    static DEVICE i32 row(int slot) { return lane_id() / 4 + slot * 8; }
    static DEVICE i32 column(int j) { return lane_id() % 4 * 2 + j % 2 + j / 4 * 8; }

#define LOAD_MATRICES(variant, address)                                                          \
    Fragment f;                                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" variant ".shared.b16 {%0, %1, %2, %3}, [%4];"   \
                 : "=r"(f.word[0]), "=r"(f.word[1]), "=r"(f.word[2]), "=r"(f.word[3])            \
                 : "r"(shared_address(address)));                                                \
    return f

    template <class Tile> static DEVICE Fragment left(Tile tile, u32 row, u32 k) {
        LOAD_MATRICES("", tile.chunk(lane_id() % 16, k / 8 + lane_id() / 16) + row * Tile::ROW_BYTES);
    }
    template <class Tile> static DEVICE Fragment right(Tile tile, u32 column, u32 k) {
        u32 row = lane_id() % 8 + lane_id() / 16 * 8;
        LOAD_MATRICES("", tile.chunk(row, k / 8 + lane_id() / 8 % 2) + column * Tile::ROW_BYTES);
    }
    // From a tile whose rows are k.
    template <class Tile> static DEVICE Fragment right_transposed(Tile tile, u32 column, u32 k) {
        LOAD_MATRICES(".trans", tile.chunk(lane_id() % 16, column / 8 + lane_id() / 16) + k * Tile::ROW_BYTES);
    }

    template <class T> static DEVICE Fragment as_left(const Sums& sums) {
        Fragment f;
        UNROLL for (int i = 0; i < 4; i++) f.word[i] = round_pair<T>(sums.at[2 * i], sums.at[2 * i + 1]);
        return f;
    }

    // For tf32, eight of the sums' columns at a time. They come in the order in which lanes hold them, and so do the
    // rows of the tile.
    static DEVICE Fragment half_as_left(const Sums& sums, int half) {
        Fragment f;
        UNROLL for (int i = 0; i < 4; i++) f.word[i] = bits_as<u32>(sums.at[4 * half + i % 2 * 2 + i / 2]);
        return f;
    }
    template <class Tile> static DEVICE Fragment words_transposed(Tile tile, u32 column, u32 row) {
        Fragment f;
        UNROLL for (int i = 0; i < 4; i++) {
            const u32 own = column + i / 2 * 8 + lane_id() / 4;
            f.word[i] = ((const u32*)(tile.chunk(lane_id() % 4 * 2 + i % 2, own / 4) + row * Tile::ROW_BYTES))[own % 4];
        }
        return f;
    }

    // The instruction would cut the other bits off, which makes every sum a little too small.
    static DEVICE Fragment round_to_tf32(Fragment f) {
        UNROLL for (int i = 0; i < 4; i++) {
            if constexpr (CUDA_ARCH >= 90) asm("cvt.rn.tf32.f32 %0, %0;" : "+r"(f.word[i]));
            else asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(f.word[i]));
        }
        return f;
    }

#define MMA(form, sum)                                                                           \
    asm("mma.sync.aligned.m16n8" form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                             \
        : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]),                        \
          "r"(b.word[2 * half]), "r"(b.word[2 * half + 1]))

    // T is the left operand's type. Beside bytes, the right one is i8.
    template <class T, class Sum> static DEVICE void multiply(Pack<Sum, SUMS>& sums, Fragment a, Fragment b) {
        if constexpr (Same<T, f32>::value) a = round_to_tf32(a), b = round_to_tf32(b);
        UNROLL for (int half = 0; half < 2; half++) {
            Sum* d = sums.at + 4 * half;
            if constexpr (Same<T, f16>::value) MMA("k16.row.col.f32.f16.f16.f32", "+f");
            else if constexpr (Same<T, bf16>::value) MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
            else if constexpr (Same<T, f32>::value) MMA("k8.row.col.f32.tf32.tf32.f32", "+f");
            else if constexpr (Same<T, i8>::value) MMA("k32.row.col.s32.s8.s8.s32", "+r");
            else MMA("k32.row.col.s32.u8.s8.s32", "+r");
        }
    }
};
