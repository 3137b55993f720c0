// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Generated from hmtt-api/src/c.rs by `HMTT_REGENERATE=1 cargo test -p hmtt-api`.
//
// Without a daemon these calls do nothing. They leave errno alone, and signal handlers may use them.
// A name is a C string, which is copied; it is cut at 1,024 bytes. No address is ever read.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Whether a daemon takes this thread's events, in case a name is costly to make.
bool hmtt_is_recording(void);

// For this header's own use: whether this process is known to have no daemon, for good.
bool hmtt_is_off_(void);

// Begins a region of this thread's time. Regions nest.
void hmtt_region_begin(const char *name);

// Ends this thread's innermost region.
void hmtt_region_end(void);

// Names `size` bytes from `start`, until they are freed or named again.
void hmtt_name_range(const void *start, size_t size, const char *name);

// Has `hmtt watch` report each access to `size` bytes from `start`.
void hmtt_sensitive(const void *start, size_t size, const char *name);

// Declares an object that the program's own pool has just handed out. Null is ignored.
void hmtt_pool_alloc(const void *start, size_t size);

// Declares that the object at `start` is about to go back to its pool. Null is ignored.
void hmtt_pool_free(const void *start);

// Puts a value of the program's choice in the trace, at this exact place among the accesses.
void hmtt_tag(uint64_t value);

// Records that a message is about to be sent. Its receiver gives the same channel and number.
void hmtt_send(const char *channel, uint64_t message, uint64_t bytes);

// Records that a message has arrived, from this machine or another.
void hmtt_receive(const char *channel, uint64_t message, uint64_t bytes);

// Has the card record accesses again after a pause.
void hmtt_card_start(void);

// Has the card leave out all accesses until it is started. Events are still recorded.
void hmtt_card_pause(void);

// Has the card leave out all accesses for the rest of the capture.
void hmtt_card_stop(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

// Names that end in an underscore are not for callers. They spare a program without a daemon the
// jump into the library.
#define HMTT_INLINE_ __attribute__((always_inline, no_instrument_function, unused)) static inline
HMTT_INLINE_ bool hmtt_may_record_(void) {
    static bool is_off;
    if (__builtin_expect(__atomic_load_n(&is_off, __ATOMIC_RELAXED), 1)) return false;
    if (hmtt_is_off_()) __atomic_store_n(&is_off, true, __ATOMIC_RELAXED);
    return true;
}
#define HMTT_GUARD_(name, parameters, ...) \
    HMTT_INLINE_ void name##_ parameters { if (hmtt_may_record_()) name(__VA_ARGS__); }
HMTT_GUARD_(hmtt_region_begin, (const char *name), name)
HMTT_GUARD_(hmtt_region_end, (void), )
HMTT_GUARD_(hmtt_name_range, (const void *start, size_t size, const char *name), start, size, name)
HMTT_GUARD_(hmtt_sensitive, (const void *start, size_t size, const char *name), start, size, name)
HMTT_GUARD_(hmtt_pool_alloc, (const void *start, size_t size), start, size)
HMTT_GUARD_(hmtt_pool_free, (const void *start), start)
HMTT_GUARD_(hmtt_tag, (uint64_t value), value)
HMTT_GUARD_(hmtt_send, (const char *channel, uint64_t message, uint64_t bytes), channel, message, bytes)
HMTT_GUARD_(hmtt_receive, (const char *channel, uint64_t message, uint64_t bytes), channel, message, bytes)
HMTT_GUARD_(hmtt_card_start, (void), )
HMTT_GUARD_(hmtt_card_pause, (void), )
HMTT_GUARD_(hmtt_card_stop, (void), )
HMTT_INLINE_ bool hmtt_is_recording_(void) { return hmtt_may_record_() && hmtt_is_recording(); }
#define hmtt_region_begin(...) hmtt_region_begin_(__VA_ARGS__)
#define hmtt_region_end() hmtt_region_end_()
#define hmtt_name_range(...) hmtt_name_range_(__VA_ARGS__)
#define hmtt_sensitive(...) hmtt_sensitive_(__VA_ARGS__)
#define hmtt_pool_alloc(...) hmtt_pool_alloc_(__VA_ARGS__)
#define hmtt_pool_free(...) hmtt_pool_free_(__VA_ARGS__)
#define hmtt_tag(...) hmtt_tag_(__VA_ARGS__)
#define hmtt_send(...) hmtt_send_(__VA_ARGS__)
#define hmtt_receive(...) hmtt_receive_(__VA_ARGS__)
#define hmtt_card_start() hmtt_card_start_()
#define hmtt_card_pause() hmtt_card_pause_()
#define hmtt_card_stop() hmtt_card_stop_()
#define hmtt_is_recording() hmtt_is_recording_()

#ifdef __cplusplus
namespace hmtt {

// A region that ends with its scope.
class Region {
  public:
    __attribute__((no_instrument_function)) explicit Region(const char *name) { hmtt_region_begin(name); }
    __attribute__((no_instrument_function)) ~Region() { hmtt_region_end(); }
    Region(const Region &) = delete;
    Region &operator=(const Region &) = delete;
};

}  // namespace hmtt
#endif  // __cplusplus
