// Large products and convolutions on Hopper. A block stays for many tiles, and the bulk copy engine brings the next
// tile's operands while this one is finished. With two TEAMS, two warpgroups each have a tile and take turns.
//
// The rows of the right operand arrive in such an order that a lane's sums are runs of V neighbouring columns, and go
// to the epilogue straight from its registers. The blocks of a CLUSTER have the same columns, and share their copy.
// K gives: A, Product, Epilogue, ROWS, COLUMNS, STAGES, GROUPS, TEAMS, CLUSTER, BAND, WINDOWED, B_IS_CONSTANT, and
// RUNS_AHEAD (of each row, whose epilogue's inputs are read early). `BulkGemmArguments` is in `lower/bulk_product.rs`.

// Two warpgroups take turns at the matrix unit, so that each does its other work meanwhile. Each `take` needs a `pass`.
struct Turns {
    static DEVICE u32 group() { return __shfl_sync(0xffffffffu, threadIdx.x / GROUP_THREADS, 0); }
    static DEVICE void take(u32 group) { asm volatile("bar.sync %0, 256;" :: "r"(1 + group) : "memory"); }
    static DEVICE void pass(u32 group) { asm volatile("bar.arrive %0, 256;" :: "r"(2 - group) : "memory"); }
};

template <class K> struct TilePlace {
    i32 batch, first_row, first_column;

    // Tiles go down a band of rows and then across it, so that those that run together share their operands.
    DEVICE TilePlace(const BulkGemmArguments<K>& args, u32 number) {
        const u32 within = args.tiles_per_batch.split(number);
        u32 band = within;
        const u32 in_band = args.tiles_per_band.split(band), height = lesser<u32>(K::BAND, args.row_tiles - band * K::BAND);
        batch = number;
        first_row = ((band * K::BAND + in_band % height) * K::CLUSTER + blockIdx.x % K::CLUSTER) * K::ROWS;
        first_column = in_band / height * K::COLUMNS;
    }
};

template <class K> struct TileOutput {
    typedef typename K::Epilogue E;
    typedef typename K::Product Product;
    static constexpr int ROWS = Product::LANE_ROWS, RUNS = K::COLUMNS / (4 * E::V);
    static constexpr int AHEAD = K::RUNS_AHEAD < RUNS ? K::RUNS_AHEAD : RUNS;
    const BulkGemmArguments<K>& args;
    const TilePlace<K> tile;
    typename E::Inputs inputs[AHEAD][ROWS];

    DEVICE i32 row(int r) const { return tile.first_row + Product::row(r); }
    DEVICE i32 column(int run) const {
        if constexpr (E::V == 1) return tile.first_column + run / 2 * 8 + lane_id() % 4 * 2 + run % 2;
        else return tile.first_column + (4 * run + lane_id() % 4) * E::V;
    }

    // Clamped, so that it can always be read.
    DEVICE Place<E::RANK> place(int r, int run) const {
        return args.epilogue.rows.locate(lesser(row(r), args.m - 1) + tile.batch * args.rows_per_batch,
                                         lesser(column(run), args.n - E::V) + tile.batch * args.columns_per_batch);
    }

    DEVICE void read(int run) {
        UNROLL for (int r = 0; r < ROWS; r++) inputs[run % AHEAD][r] = args.epilogue.read(place(r, run));
    }

    DEVICE void write(const Product& product) {
        for_each<0, RUNS>([&](auto index) INLINED {
            constexpr int RUN = decltype(index)::value;
            UNROLL for (int r = 0; r < ROWS; r++) {
                Pack<typename Product::Sum, E::V> sums;
                UNROLL for (int v = 0; v < E::V; v++) {
                    const int at = E::V == 1 ? RUN : 2 * (v / 2 * RUNS + RUN) + v % 2;  // Among this lane's of the row.
                    sums.at[v] = product.sums[r / 2][at / 4].at[at / 2 % 2 * 4 + r % 2 * 2 + at % 2];
                }
                const auto values = args.epilogue.evaluate(inputs[RUN % AHEAD][r], sums);
                if (row(r) < args.m && column(RUN) < args.n) {
                    args.epilogue.out.template write<E::OUT_COLUMNS>(place(r, RUN), values);
                }
            }
            if constexpr (RUN + AHEAD < RUNS) read(RUN + AHEAD);
        });
    }
};

template <class K> DEVICE void bulk_gemm(const BulkGemmArguments<K>& args) {
    typedef Tile<K::ROWS, 8> TileA;
    typedef Tile<K::COLUMNS, 8> TileB;
    typedef Ring<K::STAGES> Stages;
    constexpr int STAGE_BYTES = TileA::BYTES + TileB::BYTES, DEPTH = 128 / sizeof(typename K::A), V = K::Epilogue::V;
    static_assert(V > 1 || K::CLUSTER == 1, "a cluster shares out the pairs of a run");
    static_assert(K::STAGES * STAGE_BYTES + Stages::BARRIER_BYTES <= K::SHARED_BYTES, "");
    SHARED_TILES(shared, K::SHARED_BYTES);
    auto tile_a = [&](Stages at) { return TileA{shared + at.stage * STAGE_BYTES}; };
    auto tile_b = [&](Stages at) { return TileB{tile_a(at).base + TileA::BYTES}; };
    const u32 first_tile = blockIdx.x / K::CLUSTER, tile_stride = gridDim.x / K::CLUSTER;

    Stages ring(shared + K::STAGES * STAGE_BYTES);
    if (threadIdx.x == K::GROUPS * GROUP_THREADS) {
        prefetch(args.a), prefetch(args.b);
        ring.initialize(4 * K::GROUPS / K::TEAMS * K::CLUSTER);
    }
    Cluster<K::CLUSTER>::synchronize();

    auto produce = [&]() INLINED {
        auto start_b = [&](Stages at, const TilePlace<K>& tile, i32 step) {
            const u32 part = blockIdx.x % K::CLUSTER;
            at.claim(STAGE_BYTES);
            BoxCopy{args.b, tile_b(at).base + part * (TileB::BYTES / K::CLUSTER), at.full()}.start<K::CLUSTER>(
                step * DEPTH, 0, tile.first_column / V, part * (V / 2 / K::CLUSTER), lesser(tile.batch, args.last_b_batch));
        };
        i32 started = K::B_IS_CONSTANT ? lesser(args.steps, K::STAGES) : 0;
        Stages early = ring;
        ROLLED for (i32 step = 0; step < started; step++) start_b(early.advance(), TilePlace<K>(args, first_tile), step);
        await_inputs();

        ROLLED for (u32 number = first_tile; number < args.tiles; number += tile_stride, started = 0) {
            const TilePlace<K> tile(args, number);
            const Window::Corner corner = K::WINDOWED ? args.window.corner(tile.first_row) : Window::Corner{};
            ROLLED for (i32 step = 0; step < args.steps; step++) {
                const Stages at = ring.advance();
                if (step >= started) start_b(at, tile, step);
                const BoxCopy copy{args.a, tile_a(at).base, at.full()};
                if constexpr (K::WINDOWED) {
                    u32 tap = step;
                    const i32 channel = args.steps_per_tap.split(tap) * DEPTH, across = args.taps_across.split(tap);
                    copy.start_windows(corner, channel, tap * args.window.y.dilation, across * args.window.x.dilation);
                } else {
                    copy.start(step * DEPTH, tile.first_row, lesser(tile.batch, args.last_a_batch));
                }
            }
        }
        // The other block still releases stages here, so this one must stay.
        if constexpr (K::CLUSTER > 1) ROLLED for (int s = 0; s < K::STAGES; s++) ring.advance().await_empty();
    };

    auto consume = [&]() INLINED {
        const u32 team = K::TEAMS > 1 ? Turns::group() : 0;
        ring.skip(team * args.steps);
        await_inputs();
        ROLLED for (u32 number = first_tile + team * tile_stride; number < args.tiles; number += K::TEAMS * tile_stride) {
            TileOutput<K> output{args, TilePlace<K>(args, number)};
            UNROLL for (int run = 0; run < output.AHEAD; run++) output.read(run);
            typename K::Product product;
            product.clear();

            if (K::TEAMS > 1 && number > first_tile) Turns::take(team);
            Stages last = ring;
            ROLLED for (i32 step = 0; step < args.steps; step++) {
                ring.await_full();
                product.multiply(tile_a(ring), tile_b(ring));
                product.finish_earlier();
                if (step > 0) last.template release<K::CLUSTER>();
                last = ring.advance();
            }
            if (K::TEAMS > 1 && number + tile_stride < args.tiles) Turns::pass(team);
            product.finish();
            last.template release<K::CLUSTER>();

            output.write(product);
            if (K::TEAMS > 1) ring.skip(args.steps);
        }
    };
    specialize<K::THREADS, K::GROUPS>(produce, consume);
}
