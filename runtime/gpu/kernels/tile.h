// Tiles of 16-byte chunks in shared memory.

// ROWS rows of CHUNKS chunks. Chunks are permuted within a row, so that a column spreads over all banks; rows longer
// than 128 bytes are cut into panels. With eight chunks to a panel this is the layout that wgmma reads.
template <int ROWS_, int CHUNKS_> struct Tile {
    static constexpr int ROWS = ROWS_, CHUNKS = CHUNKS_;
    static constexpr int PANEL_CHUNKS = CHUNKS % 8 == 0 ? 8 : 4;
    static constexpr int ROW_BYTES = PANEL_CHUNKS * 16, PANEL_BYTES = ROWS * ROW_BYTES, BYTES = ROWS * CHUNKS * 16;
    static_assert(CHUNKS % 4 == 0, "a row is a whole number of panels");
    char* base;

    static DEVICE u32 twist(u32 row) { return PANEL_CHUNKS == 8 ? row % 8 : row / 2 % 4; }
    DEVICE char* chunk(u32 row, u32 index) const {
        return base + index / PANEL_CHUNKS * PANEL_BYTES + row * ROW_BYTES + (index % PANEL_CHUNKS ^ twist(row)) * 16;
    }

    // For AMD, the same in two steps. `start` is a lane's own place in the first panel, and `read` goes on from there by
    // constants: a multiple of 8 rows, and an index that has no bit in common with the first.
    static DEVICE u32 start(u32 row, u32 index) {
        return row * ROW_BYTES + (index ^ twist(row)) * 16;
    }
    DEVICE Chunk read(u32 start, int rows, int index) const {
        return read_shared(base + (start ^ index % PANEL_CHUNKS * 16) + (index / PANEL_CHUNKS * PANEL_BYTES + rows * ROW_BYTES));
    }
};

// One thread's share of filling a tile: the same chunk of each panel, in every STEP-th row.
template <class TileType, int THREADS, class Copy = ChunkCopy> struct TileCopy {
    static constexpr int PANELS = TileType::CHUNKS / TileType::PANEL_CHUNKS;
    static constexpr int ROW_THREADS = TileType::PANEL_CHUNKS, STEP = THREADS / ROW_THREADS;
    static constexpr int PASSES = (TileType::ROWS + STEP - 1) / STEP;
    static_assert(STEP % 8 == 0, "a thread's rows share one permutation");
    Copy copies[PASSES][PANELS];

    static DEVICE i32 row(int pass) { return threadIdx.x / TileType::PANEL_CHUNKS + pass * STEP; }
    static DEVICE i32 chunk(int panel = 0) {
        return threadIdx.x % TileType::PANEL_CHUNKS + panel * TileType::PANEL_CHUNKS;
    }
    static DEVICE bool inside(int pass) { return TileType::ROWS % STEP == 0 || row(pass) < TileType::ROWS; }
    static DEVICE char* place(TileType tile, int pass, int panel) {
        return tile.chunk(row(0), chunk()) + pass * STEP * TileType::ROW_BYTES + panel * TileType::PANEL_BYTES;
    }

    DEVICE void start(TileType tile, int pass, int panel, const void* from, bool valid) {
        if (inside(pass)) copies[pass][panel].start(place(tile, pass, panel), from, valid);
    }
#if API == API_HIP
    // Replaces each word that waits in registers with `change(word, pass)`.
    template <class Change> DEVICE void change_words(Change change) {
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            if (!inside(pass)) continue;
            UNROLL for (int w = 0; w < 4 * PANELS; w++) {
                Chunk& chunk = copies[pass][w / 4].held;
                chunk[w % 4] = change(chunk[w % 4], pass);
            }
        }
    }
#endif
    DEVICE void land(TileType tile) {
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            UNROLL for (int panel = 0; panel < PANELS; panel++) {
                if (inside(pass)) copies[pass][panel].land(place(tile, pass, panel));
            }
        }
    }
};
