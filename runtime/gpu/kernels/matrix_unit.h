// NVIDIA's `mma.sync`: a wave multiplies two 16x16 fragments of f16 or bf16 and adds the
// product to 16x16 f32 sums, sums[row][column] += left[row][k] * right[column][k].
//
// A lane holds SUMS of the sums. They lie in LANE_ROWS different rows and come in runs of RUN neighbouring columns.
// Four neighbouring lanes hold the same rows.
// `as_left` turns sums into the left fragment of a further product, which is what attention needs.

DEVICE u32 lane_id() { return threadIdx.x % WAVE; }

struct Unit {
    static constexpr int SUMS = 8, LANE_ROWS = 2, RUN = 2;
    struct Sums { f32 at[SUMS]; };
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

#define MMA(type)                                                                                \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                           \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                         \
        : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]),                        \
          "r"(b.word[2 * half]), "r"(b.word[2 * half + 1]))

    template <class T> static DEVICE void multiply(Sums& sums, const Fragment& a, const Fragment& b) {
        UNROLL for (int half = 0; half < 2; half++) {
            f32* d = sums.at + 4 * half;
            if constexpr (Same<T, f16>::value) MMA("f16");
            else MMA("bf16");
        }
    }
};
