// One elementwise mode over dense arrays, as a kernel of its own or as a C function.

template <int ARITY> struct Arguments {
    void* out;
    const void* in[ARITY];
    u64 count;
};

#if API == API_CPP
#define EACH_ELEMENT(name, arity)                       \
    extern "C" void name(const Arguments<arity> args) { \
        for (u64 i = 0; i < args.count; i++)
#else
#define EACH_ELEMENT(name, arity)                    \
    ENTRY(256, 1) name(const Arguments<arity> args) { \
        for (u64 i = (u64)blockIdx.x * 256 + threadIdx.x; i < args.count; i += (u64)gridDim.x * 256)
#endif

#define INPUT(number, T) value_of(((const T*)args.in[number])[i])
#define ELEMENTWISE(name, arity, Out, result) EACH_ELEMENT(name, arity) ((Out*)args.out)[i] = cast<Out>(result); }
#define ELEMENTWISE_1(name, mode, T, Out) ELEMENTWISE(name, 1, Out, mode(INPUT(0, T)))
#define ELEMENTWISE_2(name, mode, T, Out) ELEMENTWISE(name, 2, Out, mode(INPUT(0, T), INPUT(1, T)))
#define ELEMENTWISE_3(name, mode, T, Out) ELEMENTWISE(name, 3, Out, mode(INPUT(0, boolean), INPUT(1, T), INPUT(2, T)))
