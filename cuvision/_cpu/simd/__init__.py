"""The vector layer: portable SIMD for numba kernels, built on LLVM's vector types.

vectors      the vector type, with its arithmetic, masks, shuffles and reductions
memory       loads, stores, gathers, stack arrays and tile transposes
interleaved  loads and stores that split records, such as (x, y) or RGB, into a vector per field
math         sine, cosine, arctangent, exponential and logarithm of vectors, and sort keys
half         conversion of halves, uint8 and uint16 to and from float32, for loads and stores
any_dtype    stores into an array whose dtype is known only at run time
primitives   the decorator that makes a kernel's function from an IR emitter
llvm_ir      helpers that the other modules use to emit LLVM IR
"""
