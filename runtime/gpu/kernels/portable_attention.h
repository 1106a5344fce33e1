// Attention with plain arithmetic, for any float type, layout and GPU. LANES threads share a query, and each holds
// RUNS runs of four of its dimensions. K gives: T, Mask, MASKED, QUERIES, KEYS, LANES, RUNS.

template <class K> DEVICE void portable_attention(const AttentionArguments<K>& args) {
    typedef typename K::T T;
    typedef Value<T> Real;
    constexpr int PADDED = K::LANES * K::RUNS * 4, TOGETHER = K::KEYS < 4 ? K::KEYS : 4;
    SHARED_TILES(shared, K::SHARED_BYTES);
    Real *keys = (Real*)shared, *values = keys + K::KEYS * PADDED;
    await_inputs();
    const AttentionBlock<K> block(args);
    const i32 own_query = block.first_query + threadIdx.x / K::LANES, query = lesser(own_query, args.queries - 1);
    const i32 seen = block.seen_by(args, query);
    auto dimension = [](int run) { return (i32)(run * K::LANES + threadIdx.x % K::LANES) * 4; };
    auto element = [](const T* head, const View<3>& view, i32 position, i32 d, i32 size) {
        return d < size ? value_of(head[position * view.strides[2] + d * view.strides[3]]) : (Real)0;
    };

    Pack<Real, 4> q[K::RUNS], sums[K::RUNS] = {};
    UNROLL for (int run = 0; run < K::RUNS; run++) {
        UNROLL for (int j = 0; j < 4; j++) {
            q[run].at[j] = element(block.q, args.q, query, dimension(run) + j, args.depth);
        }
    }
    Real top = lowest<Real>(), total = 0;
    for (i32 first_key = 0; first_key < block.visible_keys; first_key += K::KEYS) {
        __syncthreads();
        for (i32 i = threadIdx.x; i < K::KEYS * PADDED; i += K::THREADS) {
            i32 key = lesser(first_key + i / PADDED, args.keys - 1);
            keys[i] = element(block.k, args.k, key, i % PADDED, args.depth);
            values[i] = element(block.v, args.v, key, i % PADDED, args.width);
        }
        __syncthreads();
        ROLLED for (i32 group = 0; group < K::KEYS && first_key + group < block.visible_keys; group += TOGETHER) {
            Real scores[TOGETHER], new_top = top;
            UNROLL for (int i = 0; i < TOGETHER; i++) {
                Real score = 0;
                UNROLL for (int run = 0; run < K::RUNS; run++) {
                    auto key = load<4>(keys + (group + i) * PADDED + dimension(run));
                    UNROLL for (int j = 0; j < 4; j++) score += q[run].at[j] * key.at[j];
                }
                UNROLL for (int mask = 1; mask < K::LANES; mask *= 2) score += shuffle_xor(score, mask);
                const i32 key = first_key + group + i;
                score = key < seen ? score * (Real)args.scale : lowest<Real>();
                if (K::MASKED && key < seen) {
                    score += cast<Real>(block.mask[query * args.mask.strides[2] + key * args.mask.strides[3]]);
                }
                scores[i] = score;
                new_top = greater(new_top, score);
            }
            const Real shift = new_top == lowest<Real>() ? 0 : new_top, decay = quick_exp(top - shift);
            top = new_top;
            total *= decay;
            UNROLL for (int i = 0; i < TOGETHER; i++) total += scores[i] = quick_exp(scores[i] - shift);
            UNROLL for (int run = 0; run < K::RUNS; run++) {
                UNROLL for (int j = 0; j < 4; j++) sums[run].at[j] *= decay;
                UNROLL for (int i = 0; i < TOGETHER; i++) {
                    auto value = load<4>(values + (group + i) * PADDED + dimension(run));
                    UNROLL for (int j = 0; j < 4; j++) sums[run].at[j] += scores[i] * value.at[j];
                }
            }
        }
    }

    if (own_query >= args.queries) return;
    const Real factor = total == 0 ? block.factor_if_unseen() : 1 / total;
    UNROLL for (int run = 0; run < K::RUNS; run++) {
        UNROLL for (int j = 0; j < 4; j++) {
            i32 d = dimension(run) + j;
            if (d < args.width) {
                block.out[query * args.out.strides[2] + d * args.out.strides[3]] = cast<T>(sums[run].at[j] * factor);
            }
        }
    }
}
