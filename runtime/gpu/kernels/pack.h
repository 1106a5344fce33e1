// Rearranges an operand that `gemm` cannot read in place, into dense lines that are a whole number of chunks long.
//
// A line holds `taps` runs of `channels` elements, then zeros. Run t of line x comes from position
// x * stride + t * dilation - padding of the source, or is zero outside it. K gives: From, To, RANK.

template <class K> struct PackArguments {
    View<K::RANK> from;  // Its "columns" are the positions.
    typename K::To* to;
    Rows<K::RANK> rows;
    Divisor line_chunks, lines, channels;
    Sweep sweep;
    i32 channel_stride;
    u32 chunks;
};

template <class K> DEVICE void pack(const PackArguments<K>& args) {
    constexpr int V = 16 / sizeof(typename K::To);
    await_inputs();
    const u32 chunk = blockIdx.x * K::THREADS + threadIdx.x;
    if (chunk >= args.chunks) return;
    u32 row = chunk;
    u32 first = args.line_chunks.split(row) * V;
    i32 origin = args.sweep.origin(args.lines.split(row));
    auto source = args.from.template find<const typename K::From>(args.rows.locate(row, 0));
    Pack<typename K::To, V> values{};
    UNROLL for (int j = 0; j < V; j++) {
        u32 tap = first + j;
        i32 channel = args.channels.split(tap);
        i32 position = origin + tap * args.sweep.dilation;
        if (tap < (u32)args.sweep.taps && args.sweep.covers(position)) {
            values.at[j] =
                cast<typename K::To>(source[position * args.from.strides[K::RANK] + channel * args.channel_stride]);
        }
    }
    store(args.to + chunk * V, values);
}
