//! The functions that jemalloc, mimalloc and tcmalloc have beside the C library's.

/// What a function does with its arguments, by a letter for each:
///
/// - `n` is a factor of the new object's size, and `_` does not matter;
/// - `t` is a text, of which the new object is a copy;
/// - `p` is an object that ends unless the call fails, and `f` one that ends in any case;
/// - `o` is where to put the new object, and `r` the same with the old one in it. The result is
///   then an error number;
/// - `x` is an object that stays in place. The result is its new size.
pub type Shape = &'static [u8];

macro_rules! table {
    ($($shape:literal: $($name:ident)*;)*) => {
        pub const FUNCTIONS: &[(&str, Shape)] = &[$($((stringify!($name), $shape),)*)*];
    };
}

table! {
    b"f": dallocx sdallocx free_sized free_aligned_sized cfree vfree __libc_free __libc_cfree
        mi_free mi_cfree mi_free_size mi_free_aligned mi_free_size_aligned
        tc_free tc_cfree tc_free_sized
        tc_delete tc_delete_sized tc_delete_nothrow
        tc_delete_aligned tc_delete_sized_aligned tc_delete_aligned_nothrow
        tc_deletearray tc_deletearray_sized tc_deletearray_nothrow
        tc_deletearray_aligned tc_deletearray_sized_aligned tc_deletearray_aligned_nothrow;

    b"n": mallocx __libc_malloc __libc_valloc __libc_pvalloc
        mi_malloc mi_malloc_small mi_malloc_aligned mi_malloc_aligned_at mi_valloc mi_pvalloc
        mi_zalloc mi_zalloc_small mi_zalloc_aligned mi_zalloc_aligned_at
        mi_new mi_new_nothrow mi_new_aligned mi_new_aligned_nothrow
        tc_malloc tc_malloc_skip_new_handler tc_valloc tc_pvalloc
        tc_new tc_new_nothrow tc_new_aligned tc_new_aligned_nothrow
        tc_newarray tc_newarray_nothrow tc_newarray_aligned tc_newarray_aligned_nothrow;
    b"nn": __libc_calloc tc_calloc
        mi_calloc mi_calloc_aligned mi_calloc_aligned_at mi_mallocn mi_new_n;
    b"_n": __libc_memalign tc_memalign mi_memalign mi_aligned_alloc mi_heap_alloc_new
        mi_heap_malloc mi_heap_malloc_small mi_heap_malloc_aligned mi_heap_malloc_aligned_at
        mi_heap_zalloc mi_heap_zalloc_aligned mi_heap_zalloc_aligned_at;
    b"_nn": mi_heap_calloc mi_heap_calloc_aligned mi_heap_calloc_aligned_at
        mi_heap_mallocn mi_heap_alloc_new_n;
    b"o_n": __posix_memalign mi_posix_memalign tc_posix_memalign;
    b"t": strdup strndup mi_strdup mi_strndup;
    b"_t": mi_heap_strdup mi_heap_strndup;

    b"pn": rallocx __libc_realloc tc_realloc mi_expand mi_new_realloc
        mi_realloc mi_realloc_aligned mi_realloc_aligned_at
        mi_rezalloc mi_rezalloc_aligned mi_rezalloc_aligned_at;
    b"pnn": reallocarray mi_reallocarray mi_reallocn mi_new_reallocn
        mi_recalloc mi_recalloc_aligned mi_recalloc_aligned_at
        mi_aligned_recalloc mi_aligned_offset_recalloc;
    b"_pn": mi_heap_realloc mi_heap_realloc_aligned mi_heap_realloc_aligned_at
        mi_heap_rezalloc mi_heap_rezalloc_aligned mi_heap_rezalloc_aligned_at;
    b"_pnn": mi_heap_reallocn mi_heap_recalloc mi_heap_recalloc_aligned mi_heap_recalloc_aligned_at;
    b"fn": reallocf mi_reallocf;
    b"_fn": mi_heap_reallocf;
    b"rnn": reallocarr mi_reallocarr;
    b"xn": xallocx;
}
