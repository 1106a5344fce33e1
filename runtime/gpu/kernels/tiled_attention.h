// Attention as two tiled products, on AMD's matrix unit or with dot products, for rows that are whole, aligned chunks,
// and a positive scale. NVIDIA uses it for f32. K gives: Scores and Output (the products), and as `tile_softmax.h`.
//
// The second product needs the keys along the rows of its tile, so the values are transposed on their way to it.

// One thread's share of that: a chunk from each of TOGETHER keys, in every pass.
template <class K> struct TransposedCopy {
    typedef typename K::T T;
    static constexpr int V = 16 / sizeof(T), CHUNKS = K::PADDED / V;
    static constexpr int TOGETHER = K::KEYS * CHUNKS >= 4 * K::THREADS ? 4 : 2, ITEMS = K::KEYS / TOGETHER * CHUNKS;
    static constexpr int PASSES = (ITEMS + K::THREADS - 1) / K::THREADS;
    typedef Tile<K::PADDED, K::KEYS / V> TileType;
    RegisterCopy copies[PASSES][TOGETHER];

    // With dot products, registers are scarcer than instructions.
    static DEVICE u32 item(int pass) { return (K::Scores::ON_UNIT ? threadIdx.x : afresh(threadIdx.x)) + pass * K::THREADS; }
    static DEVICE bool inside(u32 item) { return ITEMS % K::THREADS == 0 || item < ITEMS; }
    static DEVICE u32 position(u32 item) { return item / CHUNKS * TOGETHER; }
    static DEVICE u32 dimension(u32 item) { return item % CHUNKS * V; }

    DEVICE void start(const T* first, i32 stride, i32 keys, i32 width) {
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const u32 own = item(pass);
            UNROLL for (int t = 0; t < TOGETHER; t++) {
                const i32 key = K::Scores::column_at(position(own) + t);
                const bool valid = (key < keys) & ((i32)dimension(own) < width);
                copies[pass][t].start(nullptr, first + ((u32)key * stride + dimension(own)), valid && inside(own));
            }
        }
    }

    // The dimensions are dealt out over the tile's rows so that a lane's sums are of neighbouring ones.
    DEVICE void land(TileType tile) {
        constexpr int ACROSS = K::Output::ACROSS;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const u32 own = item(pass);
            if (!inside(own)) continue;
            UNROLL for (int e = 0; e < V; e++) {
                Pack<T, TOGETHER> run;
                UNROLL for (int t = 0; t < TOGETHER; t++) run.at[t] = bits_as<Pack<T, V>>(copies[pass][t].held).at[e];
                const u32 d = dimension(own) + e;
                store((T*)tile.chunk(d / ACROSS % 8, position(own) / V) + position(own) % V +
                          (d % ACROSS * 16 + d / ACROSS / 8 * 8) * (TileType::ROW_BYTES / sizeof(T)),
                      run);
            }
        }
    }
};

// Rounds a lane's probabilities of row i, and adds them to `total`.
template <class T, class Scores> DEVICE auto round_probabilities(Scores& scores, int i, f32& total) {
    constexpr int COUNT = Scores::ACROSS * Scores::SUMS;
    Pack<f32, COUNT> exact;
    UNROLL for (int e = 0; e < COUNT; e++) exact.at[e] = scores.at(i, e / Scores::SUMS, e % Scores::SUMS);
    Pack<u32, COUNT * sizeof(T) / 4> rounded;
    if constexpr (Same<T, f16>::value) {
        // Rounding towards zero is cheaper, and cannot overflow. Its bias cancels, as the total is of the rounded values.
        UNROLL for (int e = 0; e < COUNT; e += 2) {
            rounded.at[e / 2] = bits_as<u32>(__builtin_amdgcn_cvt_pkrtz(exact.at[e], exact.at[e + 1]));
            total = dot2(rounded.at[e / 2], 0x3c003c00, total);
        }
    } else {
        rounded = bits_as<decltype(rounded)>(cast_all<T>(exact));
        UNROLL for (int e = 0; e < COUNT; e++) total += exact.at[e];
    }
    return rounded;
}

template <class K> DEVICE void tiled_attention(const AttentionArguments<K>& args) {
    typedef typename K::T T;
    typedef typename K::Scores Scores;
    typedef typename K::Output Output;
    constexpr int V = 16 / sizeof(T), DOWN = Scores::DOWN;
    typedef Tile<K::QUERIES, K::PADDED / V> QueryTile;
    typedef Tile<K::KEYS, K::PADDED / V> KeyTile;
    typedef Tile<K::QUERIES, K::KEYS / V> ProbabilityTile;
    typedef typename TransposedCopy<K>::TileType ValueTile;
    // A matrix unit keeps queries and probabilities in registers. Otherwise the latter take the place of the keys.
    constexpr int KEPT = Scores::ON_UNIT ? 0 : QueryTile::BYTES, FIRST_KEY_BYTE = KEPT + ValueTile::BYTES;
    static_assert(QueryTile::BYTES <= K::SHARED_BYTES && FIRST_KEY_BYTE + KeyTile::BYTES <= K::SHARED_BYTES, "");
    static_assert(Scores::ON_UNIT || FIRST_KEY_BYTE + ProbabilityTile::BYTES <= K::SHARED_BYTES, "");
    SHARED_TILES(shared, K::SHARED_BYTES);
    const QueryTile query_tile{shared};
    const ValueTile value_tile{shared + KEPT};
    const KeyTile key_tile{shared + FIRST_KEY_BYTE};
    const AttentionBlock<K> block(args);
    await_inputs();

    TileCopy<QueryTile, K::THREADS, RegisterCopy> query_copy;
    TileCopy<KeyTile, K::THREADS, RegisterCopy> key_copy;
    TransposedCopy<K> value_copy;
    auto start_keys = [&](i32 first) {
        start_rows(key_copy, key_tile, block.k + first * args.k.strides[2], args.k.strides[2], 0, args.keys - first, args.depth);
    };
    auto start_values = [&](i32 first) {
        value_copy.start(block.v + first * args.v.strides[2], args.v.strides[2], args.keys - first, args.width);
    };
    start_rows(query_copy, query_tile, block.q, args.q.strides[2], block.first_query, args.queries, args.depth);
    start_keys(0);
    if (Scores::ON_UNIT) start_values(0);
    query_copy.land(query_tile);
    const auto queries = [&] {
        if constexpr (Scores::ON_UNIT) return __syncthreads(), Scores::hold(query_tile);
        else return query_tile;
    }();

    // gfx90a takes f16 denormals as zero, which without the lift would lose every probability under 2^-14 of the greatest.
    // What is left of f16's range lets most tiles go without rescaling.
    constexpr int LIFT = 12, HEADROOM = 3;
    TileSoftmax<K, Scores, Same<T, f16>::value ? LIFT : 0> softmax(args, block);
    Output output;
    output.clear();
    ROLLED for (i32 first_key = 0; first_key < block.visible_keys; first_key += K::KEYS) {
        // Dot products take so long that each copy need only overlap one of them, which saves registers.
        const bool more = first_key + K::KEYS < block.visible_keys;
        __syncthreads();
        key_copy.land(key_tile);
        if (Scores::ON_UNIT) value_copy.land(value_tile);
        __syncthreads();
        if (!Scores::ON_UNIT) start_values(first_key);
        else if (more) start_keys(first_key + K::KEYS), start_values(first_key + K::KEYS);
        Scores scores;
        scores.clear();
        scores.multiply(queries, key_tile);
        softmax.take(scores, first_key);
        // If the compiler knew that all lanes agree, it would copy every sum on the way past.
        if (afresh(any_lane(softmax.has_outgrown(HEADROOM)))) {
            softmax.follow_greatest();
            UNROLL for (int i = 0; i < DOWN; i++) output.scale_row(i, softmax.decay[i]);
        }
        softmax.exponentiate(scores);

        Pack<u32, Scores::ACROSS * Scores::SUMS * sizeof(T) / 4> rounded[DOWN];
        UNROLL for (int i = 0; i < DOWN; i++) rounded[i] = round_probabilities<T>(scores, i, softmax.total[i]);
        if constexpr (Scores::ON_UNIT) {
            output.multiply(Scores::as_left(rounded), value_tile);
        } else {
            const ProbabilityTile probabilities{key_tile.base};
            const u32 byte = Scores::column(0) * sizeof(rounded[0]);
            __syncthreads();
            UNROLL for (int i = 0; i < DOWN; i++) {
                store((u32*)(probabilities.chunk(Scores::row(i), byte / 16) + byte % 16), rounded[i]);
            }
            value_copy.land(value_tile);
            __syncthreads();
            // Unconditionally, or the old keys would stay in registers. Past the last one nothing is read.
            start_keys(more ? first_key + K::KEYS : args.keys);
            output.multiply(probabilities, value_tile);
        }
    }

    constexpr int ACROSS = Output::ACROSS, RUN = ACROSS % V == 0 ? V : ACROSS % 4 == 0 ? 4 : 2;
    UNROLL for (int i = 0; i < DOWN; i++) {
        const f32 factor = softmax.reciprocal_of_total(i);
        const i32 query = block.first_query + Output::row(i);
        if (query >= args.queries) continue;
        UNROLL for (int e = 0; e < Output::SUMS; e++) {
            UNROLL for (int j = 0; j < ACROSS; j += RUN) {
                const i32 d = Output::column(0, e) * ACROSS + j;
                Pack<f32, RUN> run;
                UNROLL for (int r = 0; r < RUN; r++) run.at[r] = output.at(i, j + r, e) * factor;
                if (d < args.width) store(block.out + query * args.out.strides[2] + d, cast_all<T>(run));
            }
        }
    }
}
