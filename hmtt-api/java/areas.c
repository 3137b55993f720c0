// Names HotSpot's heap, code cache and metaspace.

#include <stdatomic.h>

#include "agent.h"

// Metaspace is reserved in aligned chunks of at least this size, in these versions of HotSpot. In
// them, a method's id also points to a pointer into metaspace.
enum { METASPACE_CHUNK = 4 << 20, FIRST_VERSION = 16, LAST_VERSION = 25 };

static void name_heap(void) {
    uintptr_t heap, reserved, start, words;
    if (find_field("Universe", "_collectedHeap", &heap) &&
        find_field("CollectedHeap", "_reserved", &reserved) &&
        find_field("MemRegion", "_start", &start) && find_field("MemRegion", "_word_size", &words)) {
        uintptr_t region = word_at(heap) + reserved;
        size_t size = word_at(region + words) * sizeof(void *);
        if (size > 0) hmtt_name_heap_(word_at(region + start), size, "Java heap");
    }
}

static void name_code_cache(void) {
    uintptr_t low, high;
    if (find_field("CodeCache", "_low_bound", &low) && find_field("CodeCache", "_high_bound", &high))
        hmtt_name_range((void *)word_at(low), word_at(high) - word_at(low), "Java code cache");
}

static void name_metaspace_around(uintptr_t address) {
    static atomic_uintptr_t named[256];
    uintptr_t chunk = address / METASPACE_CHUNK;
    if (atomic_exchange(&named[chunk % 256], chunk) != chunk)
        hmtt_name_range((void *)(chunk * METASPACE_CHUNK), METASPACE_CHUNK, "Java metaspace");
}

// The fields that lead from a method to its class, which lies in a part of metaspace of its own.
static uintptr_t to_class[3];

void JNICALL on_class(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread, jclass type) {
    jint count;
    jmethodID *methods;
    if ((*jvmti)->GetClassMethods(jvmti, type, &count, &methods) != JVMTI_ERROR_NONE) return;
    if (count > 0) {
        uintptr_t address = word_at((uintptr_t)methods[0]);
        name_metaspace_around(address);
        for (int i = 0; i < 3; i++) address = word_at(address + to_class[i]);
        name_metaspace_around(address);
    }
    (*jvmti)->Deallocate(jvmti, (unsigned char *)methods);
}

static void name_metaspace(jvmtiEnv *jvmti, JNIEnv *jni) {
    jint count;
    jclass *classes;
    if (!find_field("Method", "_constMethod", &to_class[0]) ||
        !find_field("ConstMethod", "_constants", &to_class[1]) ||
        !find_field("ConstantPool", "_pool_holder", &to_class[2]))
        return;
    enable(jvmti, JVMTI_EVENT_CLASS_PREPARE);
    if ((*jvmti)->GetLoadedClasses(jvmti, &count, &classes) != JVMTI_ERROR_NONE) return;
    for (jint i = 0; i < count; i++) on_class(jvmti, jni, NULL, classes[i]);
    (*jvmti)->Deallocate(jvmti, (unsigned char *)classes);
}

void name_areas(jvmtiEnv *jvmti, JNIEnv *jni, int version) {
    name_heap();
    name_code_cache();
    if (version >= FIRST_VERSION && version <= LAST_VERSION) name_metaspace(jvmti, jni);
}
