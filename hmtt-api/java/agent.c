// A JVMTI agent: marks garbage collections as regions, and names the virtual machine's memory.
//
// JVMTI has no word for addresses. They come from the table of fields that HotSpot exports for
// debuggers; another virtual machine gets the regions alone.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <hmtt.h>
#include <jvmti.h>
#include <stdatomic.h>
#include <string.h>

// Metaspace is reserved in aligned chunks of at least this size, in these versions of HotSpot. In
// them, a method's id also points to a pointer into metaspace.
enum { METASPACE_CHUNK = 4 << 20, FIRST_VERSION = 16, LAST_VERSION = 25 };

static void *hotspot;

static uintptr_t exported(const char *name) {
    const uintptr_t *value = dlsym(hotspot, name);
    return value ? *value : 0;
}

static uintptr_t word_at(uintptr_t address) { return *(const uintptr_t *)address; }

// Finds a static field's address, or another field's offset.
static bool find_field(const char *type, const char *name, uintptr_t *place) {
    uintptr_t entry = exported("gHotSpotVMStructs");
    uintptr_t stride = exported("gHotSpotVMStructEntryArrayStride");
    uintptr_t type_at = exported("gHotSpotVMStructEntryTypeNameOffset");
    uintptr_t name_at = exported("gHotSpotVMStructEntryFieldNameOffset");
    for (; entry && stride && word_at(entry + type_at); entry += stride) {
        if (strcmp((const char *)word_at(entry + type_at), type) != 0) continue;
        if (strcmp((const char *)word_at(entry + name_at), name) != 0) continue;
        uintptr_t address = word_at(entry + exported("gHotSpotVMStructEntryAddressOffset"));
        *place = address ? address : word_at(entry + exported("gHotSpotVMStructEntryOffsetOffset"));
        return true;
    }
    return false;
}

static void name_heap(void) {
    uintptr_t heap, reserved, start, words;
    if (find_field("Universe", "_collectedHeap", &heap) &&
        find_field("CollectedHeap", "_reserved", &reserved) &&
        find_field("MemRegion", "_start", &start) && find_field("MemRegion", "_word_size", &words)) {
        uintptr_t region = word_at(heap) + reserved;
        size_t size = word_at(region + words) * sizeof(void *);
        if (size > 0) hmtt_name_range((void *)word_at(region + start), size, "Java heap");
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
static bool knows_metaspace;

static void JNICALL on_class(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread, jclass type) {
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
    if (!knows_metaspace || !find_field("Method", "_constMethod", &to_class[0]) ||
        !find_field("ConstMethod", "_constants", &to_class[1]) ||
        !find_field("ConstantPool", "_pool_holder", &to_class[2]))
        return;
    (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_CLASS_PREPARE, NULL);
    if ((*jvmti)->GetLoadedClasses(jvmti, &count, &classes) != JVMTI_ERROR_NONE) return;
    for (jint i = 0; i < count; i++) on_class(jvmti, jni, NULL, classes[i]);
    (*jvmti)->Deallocate(jvmti, (unsigned char *)classes);
}

static void JNICALL on_start(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread) {
    hotspot = dlopen("libjvm.so", RTLD_LAZY | RTLD_NOLOAD);
    if (hotspot == NULL) return;
    name_heap();
    name_code_cache();
    name_metaspace(jvmti, jni);
}

static void JNICALL on_collection_start(jvmtiEnv *jvmti) { hmtt_region_begin("garbage collection"); }

static void JNICALL on_collection_finish(jvmtiEnv *jvmti) { hmtt_region_end(); }

// Always succeeds, since the program must run whether or not it can be traced.
JNIEXPORT jint JNICALL Agent_OnLoad(JavaVM *machine, char *options, void *reserved) {
    jvmtiEnv *jvmti;
    if (!hmtt_is_recording()) return JNI_OK;
    if ((*machine)->GetEnv(machine, (void **)&jvmti, JVMTI_VERSION_1_2) != JNI_OK) return JNI_OK;

    jint version = 0;
    (*jvmti)->GetVersionNumber(jvmti, &version);
    version = (version & JVMTI_VERSION_MASK_MAJOR) >> JVMTI_VERSION_SHIFT_MAJOR;
    knows_metaspace = version >= FIRST_VERSION && version <= LAST_VERSION;

    jvmtiEventCallbacks callbacks = {
        .VMInit = on_start,
        .ClassPrepare = on_class,
        .GarbageCollectionStart = on_collection_start,
        .GarbageCollectionFinish = on_collection_finish,
    };
    (*jvmti)->AddCapabilities(jvmti, &(jvmtiCapabilities){.can_generate_garbage_collection_events = 1});
    (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks);
    jvmtiEvent events[] = {JVMTI_EVENT_VM_INIT, JVMTI_EVENT_GARBAGE_COLLECTION_START,
                           JVMTI_EVENT_GARBAGE_COLLECTION_FINISH};
    for (size_t i = 0; i < sizeof events / sizeof *events; i++)
        (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, events[i], NULL);
    return JNI_OK;
}
