// What the agent's files share.

#pragma once
#include <hmtt.h>
#include <jvmti.h>

struct frame {
    char *function;
    // Empty where `function` is the type of an object.
    char *file;
    uint32_t line;
};

// Instructions of one line, which is 0 if it is not known.
struct piece {
    uint32_t size;
    uint16_t function;
    uint16_t line;
};

// The library has these for the agent alone.
void hmtt_name_heap_(uintptr_t start, size_t size, const char *name);
void hmtt_object_(uintptr_t start, size_t size, const struct frame *stack, size_t depth);
void hmtt_code_(const void *start, const struct frame *functions, size_t function_count,
                const struct piece *pieces, size_t piece_count);
bool hmtt_is_library_(const char *file);

static inline uintptr_t word_at(uintptr_t address) { return *(const uintptr_t *)address; }

static inline void enable(jvmtiEnv *jvmti, jvmtiEvent event) {
    (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, event, NULL);
}

// hotspot.c. The others find nothing until the first has succeeded.
bool find_hotspot(void);
// A static field's address, or another field's offset.
bool find_field(const char *type, const char *name, uintptr_t *place);
bool is_flag_set(const char *name);

// names.c. The texts are the caller's to free, and `NULL` if there is no memory.
char *name_type(jvmtiEnv *jvmti, jclass type);
// Without its line. It has nothing to free if this fails.
bool name_method(jvmtiEnv *jvmti, jmethodID method, struct frame *frame);
uint32_t find_line(jvmtiEnv *jvmti, jmethodID method, jlocation location);
void free_frames(struct frame *frames, size_t count);

// areas.c
void name_areas(jvmtiEnv *jvmti, JNIEnv *jni, int version);
void JNICALL on_class(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread, jclass type);

// objects.c
void prepare_for_objects(jvmtiEnv *jvmti);
void follow_objects(jvmtiEnv *jvmti, int version);
void JNICALL on_allocation(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread, jobject object, jclass type,
                           jlong size);
void hold_objects(void);
void find_objects_again(void);

// code.c
void JNICALL on_compiled_method(jvmtiEnv *jvmti, jmethodID method, jint size, const void *start,
                                jint map_length, const jvmtiAddrLocationMap *map, const void *records);
void JNICALL on_generated_code(jvmtiEnv *jvmti, const char *name, const void *start, jint size);
