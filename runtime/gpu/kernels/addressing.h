// Vector loads and stores, and finding elements. `lower/arguments.rs` writes these structs.
//
// A kernel sees its tensors as rows and columns: the columns are one dimension, and the row number stands for RANK
// others. No tensor has 2^31 elements, so offsets are 32 bits wide.

// What one access of BYTES moves. NVIDIA's compiler would take a 64-bit number apart with shifts.
template <int BYTES> struct Access : Word<BYTES> {};
#if API == API_CUDA
template <> struct Access<8> { struct ALIGNED(8) Type { u32 word[2]; }; };
#endif

// `from` is aligned to the whole pack, or to 16 bytes. Unless `valid` it is not read, and gives zeros.
template <int V, class T> DEVICE Pack<T, V> load(const T* from, bool valid = true) {
    typedef typename Access<sizeof(T) * V>::Type Piece;
    constexpr int COUNT = sizeof(T) * V / sizeof(Piece);
    Pack<Piece, COUNT> words{};
    UNROLL for (int i = 0; valid && i < COUNT; i++) words.at[i] = ((const Piece*)from)[i];
    return bits_as<Pack<T, V>>(words);
}

template <int V, class T> DEVICE void store(T* to, const Pack<T, V>& values) {
    if constexpr (sizeof(values) < 16) {
        typedef typename Access<sizeof(values)>::Type Piece;
        *(Piece*)to = bits_as<Piece>(values);
    } else {
        // Word by word: given the whole pack at once, the compiler of HIP 5 passes it through scratch memory.
        auto words = bits_as<Pack<u32, sizeof(values) / 4>>(values);
        UNROLL for (int i = 0; i < (int)sizeof(values) / 4; i += 4) {
            ((Chunk*)to)[i / 4] = Chunk{words.at[i], words.at[i + 1], words.at[i + 2], words.at[i + 3]};
        }
    }
}

// Divides numbers below 2^31 with a multiplication.
struct Divisor {
    u32 value, multiplier, shift;
    DEVICE u32 quotient(u32 n) const { return ((u32)((u64)n * multiplier >> 32) + n) >> shift; }
    // Leaves the quotient in `n`, and returns the remainder.
    DEVICE i32 split(u32& n) const {
        u32 whole = n;
        n = quotient(whole);
        return whole - n * value;
    }
};

// Coordinates of a row, and last the column.
template <int RANK> struct Place { i32 at[RANK + 1]; };

template <int RANK> struct Rows {
    Divisor extents[RANK];
    DEVICE Place<RANK> locate(u32 row, i32 column) const {
        Place<RANK> place;
        place.at[RANK] = column;
        UNROLL for (int d = RANK - 1; d > 0; d--) place.at[d] = extents[d].split(row);
        place.at[0] = row;
        return place;
    }
};

// How a tensor changes from one column to the next.
enum Columns { CONSTANT, ADJACENT, STRIDED };

template <int RANK> struct View {
    char* data;
    i32 strides[RANK + 1];

    // VARYING has a bit for each row coordinate whose stride is not known to be zero.
    template <class T, Columns COLUMNS = STRIDED, u32 VARYING = ~0u> DEVICE T* find(const Place<RANK>& place) const {
        i32 offset = COLUMNS == CONSTANT ? 0 : COLUMNS == ADJACENT ? place.at[RANK] : place.at[RANK] * strides[RANK];
        UNROLL for (int d = 0; d < RANK; d++) {
            if (VARYING >> d & 1) offset += place.at[d] * strides[d];
        }
        return (T*)data + offset;
    }

    template <class T, int V, Columns COLUMNS, u32 VARYING = ~0u>
    DEVICE Pack<T, V> read(const Place<RANK>& place) const {
        const T* first = find<T, COLUMNS, VARYING>(place);
        if constexpr (COLUMNS == ADJACENT) return load<V>(first);
        Pack<T, V> values;
        UNROLL for (int j = 0; j < V; j++) values.at[j] = first[COLUMNS == CONSTANT ? 0 : j * strides[RANK]];
        return values;
    }

    template <Columns COLUMNS, class T, int V>
    DEVICE void write(const Place<RANK>& place, const Pack<T, V>& values) const {
        T* first = find<T, COLUMNS>(place);
        if constexpr (COLUMNS == ADJACENT) store(first, values);
        else UNROLL for (int j = 0; j < V; j++) first[j * strides[RANK]] = values.at[j];
    }
};

// What a generated expression reads and where its values go. An expression is a struct with the types `Out` and
// `Inputs`, the numbers RANK, V (columns at a time), OPERANDS and SCALARS, and the functions `read` and `evaluate`.
template <class E> struct Bindings {
    View<E::RANK> out;
    View<E::RANK> operands[E::OPERANDS ? E::OPERANDS : 1];
    u64 scalars[E::SCALARS ? E::SCALARS : 1];
    Rows<E::RANK> rows;

    DEVICE typename E::Inputs read(const Place<E::RANK>& place) const { return E::read(operands, place); }

    // `sums` is what a convolution or a matrix product has accumulated.
    template <class Sum>
    DEVICE Pack<typename E::Out, E::V> evaluate(const typename E::Inputs& inputs, const Pack<Sum, E::V>& sums) const {
        Pack<Value<typename E::Out>, E::V> values;
        UNROLL for (int j = 0; j < E::V; j++) values.at[j] = E::evaluate(inputs, j, scalars, sums.at[j]);
        return cast_all<typename E::Out>(values);
    }

    template <class Sum>
    DEVICE void finish(const Place<E::RANK>& place, const typename E::Inputs& inputs,
                       const Pack<Sum, E::V>& sums) const {
        out.template write<E::OUT_COLUMNS>(place, evaluate(inputs, sums));
    }
};

// Where a convolution or a pooling window lies in an image, along one axis.
struct Sweep {
    i32 size, taps, stride, dilation, padding;
    DEVICE i32 origin(i32 output) const { return output * stride - padding; }
    DEVICE bool covers(i32 position) const { return (u32)position < (u32)size; }
};

struct Window {
    Sweep y, x;
    Divisor out_height, out_width;
    i32 image_stride, row_stride, pixel_stride;

    struct Corner { i32 image, y, x; };
    DEVICE Corner corner(u32 pixel) const {
        i32 column = out_width.split(pixel);
        i32 row = out_height.split(pixel);
        return {(i32)pixel, y.origin(row), x.origin(column)};
    }
    // Wraps harmlessly for a position in the padding, which is not read.
    DEVICE u32 offset(u32 image, u32 row, u32 column) const {
        return image * image_stride + row * row_stride + column * pixel_stride;
    }
};

// Where a kernel reports an index out of range. It lies in host memory, and the axis's `size` is 0 until then.
struct Fault { i64 index; i32 size; };

// An index from the start of an axis, or -1 once it is reported.
DEVICE i32 checked_index(i64 index, i32 size, Fault* fault) {
    if (index >= -size && index < size) return index < 0 ? index + size : index;
    *fault = {index, size};
    return -1;
}
