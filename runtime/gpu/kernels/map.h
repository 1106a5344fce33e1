// An elementwise expression. A thread takes RUNS runs of V columns, and reads them all before it writes one.

template <class K> struct MapArguments {
    Bindings<typename K::Expression> expression;
    Divisor row_runs;
    u32 count;
};

template <class K> DEVICE void map(const MapArguments<K>& args) {
    typedef typename K::Expression E;
    await_inputs();
    const u32 first = blockIdx.x * (K::THREADS * K::RUNS) + threadIdx.x;
    Place<E::RANK> places[K::RUNS];
    typename E::Inputs inputs[K::RUNS];
    UNROLL for (int r = 0; r < K::RUNS; r++) {
        u32 row = lesser(first + r * K::THREADS, args.count - 1);
        i32 column = args.row_runs.split(row) * E::V;
        places[r] = args.expression.rows.locate(row, column);
        inputs[r] = args.expression.read(places[r]);
    }
    UNROLL for (int r = 0; r < K::RUNS; r++) {
        if (first + r * K::THREADS < args.count) args.expression.finish(places[r], inputs[r], Pack<u8, E::V>{});
    }
}
