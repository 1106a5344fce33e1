// Attention on Hopper, for f16 and bf16. A block stays for many tiles of 128 queries, and the bulk copy engine brings
// their keys and values. A warpgroup takes one tile's exponentials while the last tile's values are multiplied.
// K gives: STAGES, and as `tile_softmax.h`.

template <class K> struct BulkAttentionArguments {
    TensorMap q, k, v;  // Of depth, position, head and batch.
    AttentionArguments<K> attention;
    u32 tiles;
};

template <class K> DEVICE void bulk_attention(const BulkAttentionArguments<K>& all) {
    typedef typename K::T T;
    typedef Tile<K::QUERIES, K::PADDED / 8> QueryTile;
    typedef Tile<K::KEYS, K::PADDED / 8> KeyTile;
    typedef MatrixProduct<T, K::QUERIES, K::KEYS, 8, 1, true> Scores;
    typedef MatrixProduct<T, K::QUERIES, K::PADDED, 8, 1, true> Output;
    typedef Ring<2> Queries;
    typedef Ring<K::STAGES> Stages;
    constexpr int TILE_BYTES = 2 * QueryTile::BYTES + K::STAGES * KeyTile::BYTES;
    static_assert(TILE_BYTES + Queries::BARRIER_BYTES + Stages::BARRIER_BYTES <= K::SHARED_BYTES, "");
    SHARED_TILES(shared, K::SHARED_BYTES);
    auto query_tile = [&](Queries at) { return QueryTile{shared + at.stage * QueryTile::BYTES}; };
    auto key_tile = [&](Stages at) { return KeyTile{shared + 2 * QueryTile::BYTES + at.stage * KeyTile::BYTES}; };
    const AttentionArguments<K>& args = all.attention;

    // The stages hold keys and values, with the keys a tile ahead.
    Queries queries(shared + TILE_BYTES);
    Stages ring(shared + TILE_BYTES + Queries::BARRIER_BYTES);
    if (threadIdx.x == 2 * GROUP_THREADS) {
        prefetch(all.q), prefetch(all.k), prefetch(all.v);
        queries.initialize(8), ring.initialize(8);
    }
    __syncthreads();
    await_inputs();

    auto produce = [&]() INLINED {
        ROLLED for (u32 number = blockIdx.x; number < all.tiles; number += gridDim.x) {
            const AttentionBlock<K> block(args, number);
            auto start = [&](const TensorMap& map, auto at, auto tile, i32 first, i32 head) {
                at.claim(tile.BYTES);
                UNROLL for (int panel = 0; panel < K::PADDED / 64; panel++) {
                    BoxCopy{map, tile.base + panel * tile.PANEL_BYTES, at.full()}.start(panel * 64, first, head, block.batch);
                }
            };
            auto start_keys = [&](const TensorMap& map, i32 first) {
                start(map, ring, key_tile(ring), first, block.key_head);
                ring.advance();
            };
            start(all.q, queries, query_tile(queries), block.first_query, block.head);
            queries.advance();
            start_keys(all.k, 0);
            i32 first_key = K::KEYS;
            ROLLED for (; first_key < block.visible_keys; first_key += K::KEYS) {
                start_keys(all.k, first_key), start_keys(all.v, first_key - K::KEYS);
            }
            start_keys(all.v, first_key - K::KEYS);
        }
    };

    auto consume = [&]() INLINED {
        ROLLED for (u32 number = blockIdx.x; number < all.tiles; number += gridDim.x) {
            const AttentionBlock<K> block(args, number);
            TileSoftmax<K, Scores> softmax(args, block);
            const QueryTile own = query_tile(queries);
            Scores scores;
            Output output;
            output.clear();

            queries.await_full(), ring.await_full();
            scores.template multiply<false>(own, key_tile(ring));
            scores.finish();
            ring.advance().release();
            softmax.update(scores, 0);
            auto shares = scores.as_left();
            ring.await_full();

            ROLLED for (i32 first_key = K::KEYS; first_key < block.visible_keys; first_key += K::KEYS) {
                const Stages keys = ring.advance(), values = ring.advance();
                values.await_full();
                scores.template multiply<false>(own, key_tile(keys));
                output.multiply_fragments(shares, key_tile(values));
                scores.finish_earlier(), scores.pin();
                keys.release();
                softmax.update(scores, first_key);
                // Without a wait between them, the compiler would finish the product before it takes exponentials.
                scores.pin(), ring.await_full();
                output.finish();
                values.release();
                output.visit([&](f32& sum, int r, i32) { sum *= softmax.decay[r]; });
                shares = scores.as_left();
            }
            output.multiply_fragments(shares, key_tile(ring));
            output.finish();
            ring.advance().release();

            write_results(softmax, output, own);
            // The copy engine overwrites what this wave has written there.
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            __syncwarp();
            queries.advance().release();
        }
    };
    specialize<K::THREADS, 2>(produce, consume);
}
