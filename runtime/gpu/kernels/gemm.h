// Matrix products and convolutions, as one tiled and pipelined product with an expression as its epilogue.
//
// Both operands have k along their rows, in whole, aligned 16-byte chunks. A convolution's left operand is gathered
// from the image on the way to shared memory. The configuration K gives: A, B, Product, Epilogue, THREADS, ROWS,
// COLUMNS, CHUNKS (of k, per tile), STAGES, SPILL_ROWS, SHARED_BYTES, BATCH_RANK, WINDOWED, B_IS_CONSTANT, READS_EARLY,
// ROUNDS_TO_TF32, IS_ALONE (on its compute unit), and Offset (which holds any offset in bytes within an operand).
// `GemmArguments` is defined in `lower/product.rs`.

// With offsets of 32 bits, AMD's loads add the base themselves.
template <class Offset, class T> DEVICE const T* element_at(const T* base, u32 index) {
    if constexpr (API == API_HIP) return (const T*)((const char*)base + (Offset)index * (Offset)sizeof(T));
    else return base + (i32)index;
}

// Copies tiles of a plain matrix. Rows past its end repeat the last one; their sums are never used.
template <class T, class TileType, int THREADS, class Offset> struct MatrixSource {
    typedef TileCopy<TileType, THREADS> Copy;
    Copy copy;
    const T* data;
    i32 offsets[Copy::PASSES];

    DEVICE MatrixSource(const T* matrix, i32 row_stride, i32 first_row, i32 rows) : data(matrix) {
        UNROLL for (int p = 0; p < Copy::PASSES; p++) {
            offsets[p] = lesser(first_row + Copy::row(p), rows - 1) * row_stride;
        }
    }

    template <class Arguments> DEVICE void start(const Arguments& args, TileType tile, i32 step) {
        i32 k = (step * TileType::CHUNKS + Copy::chunk()) * (16 / sizeof(T));
        bool valid = k < args.k;
        const T* column = settled(data + k);
        UNROLL for (int p = 0; p < Copy::PASSES; p++) {
            copy.start(tile, p, 0, API == API_HIP ? element_at<Offset>(data, offsets[p] + k) : column + offsets[p], valid);
        }
    }
};

// Copies tiles of the matrix whose rows are the windows of an image.
template <class T, class TileType, int THREADS, class Offset> struct WindowSource {
    typedef TileCopy<TileType, THREADS> Copy;
    Copy copy;
    const T* data;
    u32 offsets[Copy::PASSES];
    i32 top[Copy::PASSES], left[Copy::PASSES];

    DEVICE WindowSource(const T* image, const Window& window, i32 first_row, i32 rows) : data(settled(image)) {
        UNROLL for (int p = 0; p < Copy::PASSES; p++) {
            Window::Corner corner = window.corner(lesser(first_row + Copy::row(p), rows - 1));
            top[p] = corner.y;
            left[p] = corner.x;
            offsets[p] = window.offset(corner.image, corner.y, corner.x);
        }
    }

    template <class Arguments> DEVICE void start(const Arguments& args, TileType tile, i32 step) {
        constexpr u32 V = 16 / sizeof(T), DEPTH = TileType::CHUNKS * V;
        const Window& window = args.window;
        bool within;
        i32 dx, dy;
        u32 shift;
        auto locate = [&](u32 k) {
            within = k < (u32)args.k;
            i32 channel = args.channels.split(k);
            dx = args.taps_across.split(k) * window.x.dilation, dy = k * window.y.dilation;
            shift = window.offset(0, dy, dx) + channel;
        };
        // If a step lies within one tap, AMD's scalar unit finds it for the whole wave.
        if (API == API_HIP && args.channels.value % DEPTH == 0) locate(step * DEPTH), shift += Copy::chunk() * V;
        else locate((step * TileType::CHUNKS + Copy::chunk()) * V);
        UNROLL for (int p = 0; p < Copy::PASSES; p++) {
            bool valid = within & window.y.covers(top[p] + dy) & window.x.covers(left[p] + dx);
            copy.start(tile, p, 0, element_at<Offset>(data, offsets[p] + shift), valid);
        }
    }
};

// When k is split over several blocks, each leaves its sums in memory and the last to arrive adds them all, in a
// fixed order. Returns whether this block was the last.
template <int THREADS, class Product>
DEVICE bool gather_splits(Product& product, char* partial_sums, u32* counters, char* shared) {
    typedef typename Product::Sum Sum;
    constexpr int V = 16 / sizeof(Sum), COUNT = sizeof(product.sums) / 16;
    typedef Pack<Pack<Sum, V>, COUNT> Flat;
    Flat flat = bits_as<Flat>(product);
    Sum* first = (Sum*)partial_sums + (blockIdx.x * gridDim.y * COUNT * THREADS + threadIdx.x) * V;
    UNROLL for (int i = 0; i < COUNT; i++) store(first + (blockIdx.y * COUNT + i) * THREADS * V, flat.at[i]);
    if (!arrives_last(counters, (u32*)shared)) return false;

    flat = Flat{};
    constexpr int TOGETHER = COUNT <= 4 ? 4 : COUNT <= 8 ? 2 : 1;  // Splits whose loads are in flight at once.
    ROLLED for (u32 split = 0; split < gridDim.y; split += TOGETHER) {
        UNROLL for (int s = 0; s < TOGETHER; s++) {
            UNROLL for (int i = 0; i < COUNT; i++) {
                Pack<Sum, V> part{};
                if (split + s < gridDim.y) part = load<V>(first + ((split + s) * COUNT + i) * THREADS * V);
                UNROLL for (int j = 0; j < V; j++) flat.at[i].at[j] = mode_add(flat.at[i].at[j], part.at[j]);
            }
        }
    }
    product = bits_as<Product>(flat);
    return true;
}

// Passes a block's sums through shared memory, so that each thread finishes runs of V neighbouring columns.
template <class K> struct GemmOutput {
    typedef typename K::Epilogue E;
    typedef typename K::Product::Sum Sum;
    static constexpr int PITCH = K::COLUMNS + K::Product::SPILL_PADDING;
    static constexpr int ROW_RUNS = K::COLUMNS / E::V, ROW_STEP = K::THREADS / ROW_RUNS;
    static constexpr int RUNS = (K::SPILL_ROWS + ROW_STEP - 1) / ROW_STEP, TOGETHER = RUNS < 4 ? RUNS : 4;
    static_assert(K::SPILL_ROWS * PITCH * sizeof(Sum) <= K::SHARED_BYTES && RUNS % TOGETHER == 0, "");
    const GemmArguments<K>& args;
    i32 batch, first_row, first_column;
    typename E::Inputs inputs[TOGETHER];

    static DEVICE i32 own_row(int run) { return threadIdx.x / ROW_RUNS + run * ROW_STEP; }
    static DEVICE i32 own_column() { return threadIdx.x % ROW_RUNS * E::V; }

    // Clamped, so that it can always be read.
    DEVICE Place<E::RANK> place(i32 row) const {
        i32 column = lesser(first_column + own_column(), args.n - E::V) + batch * args.columns_per_batch;
        return args.epilogue.rows.locate(lesser(first_row + row, args.m - 1) + batch * args.rows_per_batch, column);
    }

    DEVICE void read(int top, int run) {
        UNROLL for (int r = 0; r < TOGETHER; r++) inputs[r] = args.epilogue.read(place(top + own_row(run + r)));
    }

    DEVICE void write(const typename K::Product& product, Sum* spilled) {
        UNROLL for (int top = 0; top < K::ROWS; top += K::SPILL_ROWS) {
            if (top > 0 || !K::READS_EARLY) read(top, 0);
            __syncthreads();
            product.template spill<K::SPILL_ROWS, PITCH>(spilled, top);
            __syncthreads();
            ROLLED for (int run = 0; run < RUNS; run += TOGETHER) {
                typename E::Inputs current[TOGETHER];
                UNROLL for (int r = 0; r < TOGETHER; r++) current[r] = inputs[r];
                if (run + TOGETHER < RUNS) read(top, run + TOGETHER);
                UNROLL for (int r = 0; r < TOGETHER; r++) {
                    i32 row = own_row(run + r);
                    if (ROW_STEP > K::SPILL_ROWS && row >= K::SPILL_ROWS) continue;
                    if (first_row + top + row >= args.m || first_column + own_column() >= args.n) continue;
                    const auto sums = load<E::V>(spilled + row * PITCH + own_column());
                    args.epilogue.finish(place(top + row), current[r], sums);
                }
            }
        }
    }
};

template <class K> DEVICE void gemm(const GemmArguments<K>& args) {
    typedef typename K::A A;
    typedef typename K::B B;
    typedef typename K::Offset Offset;
    typedef Tile<K::ROWS, K::CHUNKS> TileA;
    typedef Tile<K::COLUMNS, K::CHUNKS> TileB;
    constexpr int STAGE_BYTES = TileA::BYTES + TileB::BYTES, DEPTH = K::CHUNKS * 16 / sizeof(A);
    static_assert(sizeof(A) == sizeof(B) && K::STAGES * STAGE_BYTES <= K::SHARED_BYTES, "");
    SHARED_TILES(shared, K::SHARED_BYTES);
    auto tile_a = [&](int stage) { return TileA{shared + stage * STAGE_BYTES}; };
    auto tile_b = [&](int stage) { return TileB{shared + stage * STAGE_BYTES + TileA::BYTES}; };

    u32 batch = blockIdx.x;
    i32 first_column = args.column_tiles.split(batch) * K::COLUMNS;
    i32 first_row = args.row_tiles.split(batch) * K::ROWS;
    Place<K::BATCH_RANK> origin = args.batches.locate(batch, 0);
    const B* b_data = args.b.template find<B>(origin);
    MatrixSource<B, TileB, K::THREADS, Offset> b(b_data, args.b.strides[K::BATCH_RANK], first_column, args.n);
    auto a = [&] {
        const A* data = args.a.template find<A>(origin);
        if constexpr (K::WINDOWED) return WindowSource<A, TileA, K::THREADS, Offset>(data, args.window, first_row, args.m);
        else return MatrixSource<A, TileA, K::THREADS, Offset>(data, args.a.strides[K::BATCH_RANK], first_row, args.m);
    }();
    const i32 first_step = blockIdx.y * args.steps_per_split;
    i32 steps = lesser(args.steps_per_split, (args.k + DEPTH - 1) / DEPTH - first_step);
    // A step past the end adds zeros. AMD's compiler would otherwise clear the sums twice.
    if (API == API_HIP) steps = greater(steps, 1);

    // With one stage, the next step waits in registers while this one is multiplied.
    // With several, and a block that has the unit to itself, one step is left running while the next is issued.
    constexpr bool LAGS = K::Product::RUNS_BEHIND && K::IS_ALONE && K::STAGES >= 4;
    constexpr int AHEAD = K::STAGES == 1 ? 1 : K::STAGES - 1 - LAGS;
    if (!K::B_IS_CONSTANT) await_inputs();
    ROLLED for (int s = 0; s < AHEAD && s < steps; s++) b.start(args, tile_b(s), first_step + s);
    if (K::B_IS_CONSTANT) await_inputs();
    ROLLED for (int s = 0; s < AHEAD; s++) {
        if (s < steps) a.start(args, tile_a(s), first_step + s);
        commit_copies();
    }
    GemmOutput<K> output{args, (i32)batch, first_row, first_column};
    if (K::READS_EARLY) output.read(0, 0);

    typename K::Product product;
    product.clear();
    typename Choice<K::ROUNDS_TO_TF32, RoundingToTf32, Conditioning<A, B, TileCopy<TileB, K::THREADS>>>::Type conditioning;
    int stage = 0, vacant = AHEAD % K::STAGES;
    ROLLED for (i32 step = 0; step < steps; step++) {
        if constexpr (K::STAGES == 1) {
            conditioning.inspect(a.copy, b.copy);
            __syncthreads();
            conditioning.apply(a.copy, b.copy, product);
        }
        a.copy.land(tile_a(stage));
        b.copy.land(tile_b(stage));
        await_copies<AHEAD - 1>();
        __syncthreads();
        if (K::Product::RUNS_BEHIND) product.multiply(tile_a(stage), tile_b(stage));
        if (step + AHEAD < steps) {
            a.start(args, tile_a(vacant), first_step + step + AHEAD);
            b.start(args, tile_b(vacant), first_step + step + AHEAD);
        }
        commit_copies();
        if (!K::Product::RUNS_BEHIND) product.multiply(tile_a(stage), tile_b(stage));
        if constexpr (LAGS) product.finish_earlier();
        else product.finish();
        vacant = vacant + 1 == K::STAGES ? 0 : vacant + 1;
        stage = stage + 1 == K::STAGES ? 0 : stage + 1;
    }
    if (LAGS) product.finish();
    conditioning.finish(product, shared);

    if (gridDim.y > 1 && !gather_splits<K::THREADS>(product, args.partial_sums, args.counters, shared)) return;
    output.write(product, (typename K::Product::Sum*)shared);
}
