// What the attention kernels share. A block takes QUERIES queries of one head, and walks over the keys a tile at a
// time, keeping each query's greatest score so far and rescaling its sums when that grows. No score is ever stored.

template <class K> struct AttentionArguments {
    View<3> out, q, k, v;  // Strides of batch, head, position and depth.
    View<3> mask;          // Strides of batch, head, query and key.
    f64 scale;
    Divisor query_tiles, heads, heads_per_key_head;
    i32 queries, keys, depth, width;
    i32 lookahead;  // Query i sees the keys up to i + lookahead.
};

template <class K> struct AttentionBlock {
    typedef typename K::T T;
    i32 batch, head, key_head, first_query, visible_keys;
    T* out;
    const T *q, *k, *v;
    const typename K::Mask* mask;

    DEVICE explicit AttentionBlock(const AttentionArguments<K>& args, u32 number = blockIdx.x) {
        // Late queries first: under a causal mask they have the most to do.
        first_query = (args.query_tiles.value - 1 - args.query_tiles.split(number)) * K::QUERIES;
        head = args.heads.split(number);
        batch = number, key_head = args.heads_per_key_head.quotient(head);
        const Place<3> own{{batch, head}}, shared{{batch, key_head}};
        out = args.out.template find<T>(own);
        q = args.q.template find<T>(own);
        k = args.k.template find<T>(shared);
        v = args.v.template find<T>(shared);
        mask = args.mask.template find<typename K::Mask>(own);
        visible_keys = seen_by(args, first_query + K::QUERIES - 1);
    }

    // For the sums of a query that sees no key.
    static DEVICE f32 factor_if_unseen() { return K::NAN_IF_UNSEEN ? bits_as<f32>(0x7fc00000) : 0; }

    // How many keys a query sees.
    static DEVICE i32 seen_by(const AttentionArguments<K>& args, i32 query) {
        return greater<i64>(lesser<i64>((i64)query + args.lookahead + 1, args.keys), 0);
    }
};
