// Elementwise expressions that do not depend on one another, one for each `blockIdx.y`. A thread takes RUNS runs of V
// columns, and reads them all before it writes one.

template <class E> struct MapPart {
    Bindings<E> expression;
    Divisor row_runs;
    u32 count;

    template <class K> DEVICE void run() const {
        const u32 first = blockIdx.x * (K::THREADS * K::RUNS) + threadIdx.x;
        Place<E::RANK> places[K::RUNS];
        typename E::Inputs inputs[K::RUNS];
        UNROLL for (int r = 0; r < K::RUNS; r++) {
            u32 row = lesser(first + r * K::THREADS, count - 1);
            i32 column = row_runs.split(row) * E::V;
            places[r] = expression.rows.locate(row, column);
        }
        await_inputs();
        UNROLL for (int r = 0; r < K::RUNS; r++) inputs[r] = expression.read(places[r]);
        UNROLL for (int r = 0; r < K::RUNS; r++) {
            if (first + r * K::THREADS < count) expression.finish(places[r], inputs[r], Pack<u8, E::V>{});
        }
    }
};

template <class E, class... Others> struct MapParts {
    MapPart<E> first;
    MapParts<Others...> others;
    template <class K> DEVICE void run(u32 part) const {
        if (part == 0) first.template run<K>();
        else others.template run<K>(part - 1);
    }
};
template <class E> struct MapParts<E> {
    MapPart<E> first;
    template <class K> DEVICE void run(u32) const { first.template run<K>(); }
};

template <class K> struct MapArguments { typename K::Parts parts; };

template <class K> DEVICE void map(const MapArguments<K>& args) { args.parts.template run<K>(blockIdx.y); }
