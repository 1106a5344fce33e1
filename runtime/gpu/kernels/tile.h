// Tiles of 16-byte chunks in shared memory.

// ROWS rows of CHUNKS chunks. Chunks are permuted within a row, so that a column spreads over all banks; rows longer
// than 128 bytes are cut into panels. With eight chunks to a panel this is the layout that wgmma reads.
template <int ROWS_, int CHUNKS_> struct Tile {
    static constexpr int ROWS = ROWS_, CHUNKS = CHUNKS_;
    static constexpr int PANEL_CHUNKS = CHUNKS % 8 == 0 ? 8 : 4;
    static constexpr int ROW_BYTES = PANEL_CHUNKS * 16, PANEL_BYTES = ROWS * ROW_BYTES, BYTES = ROWS * CHUNKS * 16;
    static_assert(CHUNKS % 4 == 0, "a row is a whole number of panels");
    char* base;

    DEVICE char* chunk(u32 row, u32 index) const {
        u32 twist = PANEL_CHUNKS == 8 ? row % 8 : row / 2 % 4;
        return base + index / PANEL_CHUNKS * PANEL_BYTES + row * ROW_BYTES + (index % PANEL_CHUNKS ^ twist) * 16;
    }
};

// One thread's share of filling a tile: the same chunk of each panel, in every STEP-th row.
template <class TileType, int THREADS> struct TileCopy {
    static constexpr int PANELS = TileType::CHUNKS / TileType::PANEL_CHUNKS;
    static constexpr int STEP = THREADS / TileType::PANEL_CHUNKS;
    static constexpr int PASSES = (TileType::ROWS + STEP - 1) / STEP;
    static_assert(STEP % 8 == 0, "a thread's rows share one permutation");
    ChunkCopy copies[PASSES][PANELS];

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
    DEVICE void land(TileType tile) {
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            UNROLL for (int panel = 0; panel < PANELS; panel++) {
                if (inside(pass)) copies[pass][panel].land(place(tile, pass, panel));
            }
        }
    }
};
