// Attention on NVIDIA's matrix unit, for f16, bf16 and tf32 rows that are whole, aligned chunks, and a positive scale.
// K gives: GROUPED, and as `tile_softmax.h`.

template <class K> DEVICE void flash_attention(const AttentionArguments<K>& args) {
    typedef typename K::T T;
    constexpr int V = 16 / sizeof(T);
    typedef Tile<K::QUERIES, K::PADDED / V> QueryTile;
    typedef Tile<K::KEYS, K::PADDED / V> KeyTile;
    typedef MatrixProduct<T, K::QUERIES, K::KEYS, K::THREADS / WAVE, 1, K::GROUPED> Scores;
    typedef MatrixProduct<T, K::QUERIES, K::PADDED, K::THREADS / WAVE, 1, K::GROUPED> Output;
    constexpr int DOWN = Scores::DOWN, SLOTS = Unit::LANE_ROWS;
    static_assert(QueryTile::BYTES + 4 * KeyTile::BYTES <= K::SHARED_BYTES, "");
    SHARED_TILES(shared, K::SHARED_BYTES);
    const QueryTile query_tile{shared};
    auto key_tile = [&](int stage) { return KeyTile{shared + QueryTile::BYTES + 2 * stage * KeyTile::BYTES}; };
    auto value_tile = [&](int stage) { return KeyTile{key_tile(stage).base + KeyTile::BYTES}; };
    const AttentionBlock<K> block(args);
    await_inputs();

    TileCopy<QueryTile, K::THREADS> query_copy;
    TileCopy<KeyTile, K::THREADS> key_copy, value_copy;
    auto start_keys = [&](int stage, i32 first) {
        start_rows(key_copy, key_tile(stage), block.k, args.k.strides[2], first, args.keys, args.depth);
        start_rows(value_copy, value_tile(stage), block.v, args.v.strides[2], first, args.keys, args.width);
        commit_copies();
    };
    start_rows(query_copy, query_tile, block.q, args.q.strides[2], block.first_query, args.queries, args.depth);
    query_copy.land(query_tile);
    start_keys(0, 0);

    TileSoftmax<K, Scores> softmax(args, block);
    Output output;
    output.clear();

    int stage = 0;
    ROLLED for (i32 first_key = 0; first_key < block.visible_keys; first_key += K::KEYS, stage ^= 1) {
        key_copy.land(key_tile(stage));
        value_copy.land(value_tile(stage));
        await_copies<0>();
        output.finish();
        __syncthreads();
        Scores scores;
        const bool more = first_key + K::KEYS < block.visible_keys;
        if (more && !K::GROUPED) start_keys(stage ^ 1, first_key + K::KEYS);
        scores.template multiply<false>(query_tile, key_tile(stage));
        if (more && K::GROUPED) start_keys(stage ^ 1, first_key + K::KEYS);
        scores.finish();

        softmax.take(scores, first_key);
        softmax.follow_greatest();
        softmax.exponentiate(scores);
        scores.visit([&](f32& score, int r, i32) { softmax.total[r] += score; });
        output.visit([&](f32& sum, int r, i32) { sum *= softmax.decay[r]; });
        output.multiply_held(scores, value_tile(stage));
    }
    output.finish();

    // The results leave through the queries' tile, so that they are stored a chunk at a time.
    await_copies<0>();
    __syncthreads();
    UNROLL for (int i = 0; i < DOWN; i++) {
        f32 factors[SLOTS];
        UNROLL for (int slot = 0; slot < SLOTS; slot++) factors[slot] = softmax.reciprocal_of_total(i * SLOTS + slot);
        UNROLL for (int j = 0; j < Output::ACROSS; j++) {
            UNROLL for (int e = 0; e < Unit::SUMS; e += Unit::RUN) {
                const int slot = Unit::row_slot(e);
                const u32 column = j * 16 + Unit::column(e);
                Pack<f32, Unit::RUN> run;
                UNROLL for (int r = 0; r < Unit::RUN; r++) run.at[r] = output.sums[i][j].at[e + r] * factors[slot];
                store((T*)query_tile.chunk(Scores::row(i * SLOTS + slot), column / V) + column % V, cast_all<T>(run));
            }
        }
    }
    __syncthreads();
    UNROLL for (int pass = 0; pass < query_copy.PASSES; pass++) {
        UNROLL for (int panel = 0; panel < query_copy.PANELS; panel++) {
            const i32 query = block.first_query + query_copy.row(pass), column = query_copy.chunk(panel) * V;
            if (!query_copy.inside(pass) || query >= args.queries || column >= args.width) continue;
            *(Chunk*)(block.out + query * args.out.strides[2] + column) =
                *(Chunk*)query_copy.place(query_tile, pass, panel);
        }
    }
}
