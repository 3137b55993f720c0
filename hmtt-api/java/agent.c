// A JVMTI agent: marks garbage collections as regions, and names the virtual machine's memory, its
// large objects and its compiled code.

#include "agent.h"

static int version;

static void JNICALL on_start(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread) {
    if (!find_hotspot()) return;
    name_areas(jvmti, jni, version);
    follow_objects(jvmti, version);
}

static void JNICALL on_collection_start(jvmtiEnv *jvmti) {
    hmtt_region_begin("garbage collection");
    hold_objects();
}

static void JNICALL on_collection_finish(jvmtiEnv *jvmti) {
    find_objects_again();
    hmtt_region_end();
}

// Always succeeds, since the program must run whether or not it can be traced.
JNIEXPORT jint JNICALL Agent_OnLoad(JavaVM *machine, char *options, void *reserved) {
    jvmtiEnv *jvmti;
    if (!hmtt_is_recording()) return JNI_OK;
    if ((*machine)->GetEnv(machine, (void **)&jvmti, JVMTI_VERSION_1_2) != JNI_OK) return JNI_OK;

    jint number = 0;
    (*jvmti)->GetVersionNumber(jvmti, &number);
    version = (number & JVMTI_VERSION_MASK_MAJOR) >> JVMTI_VERSION_SHIFT_MAJOR;

    // One at a time, as a refusal is of all that were asked for.
    jvmtiCapabilities wanted[] = {
        {.can_generate_garbage_collection_events = 1},
        {.can_generate_compiled_method_load_events = 1},
        {.can_get_source_file_name = 1},
        {.can_get_line_numbers = 1},
    };
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        (*jvmti)->AddCapabilities(jvmti, &wanted[i]);
    if (version >= 11) prepare_for_objects(jvmti);

    jvmtiEventCallbacks callbacks = {
        .VMInit = on_start,
        .ClassPrepare = on_class,
        .GarbageCollectionStart = on_collection_start,
        .GarbageCollectionFinish = on_collection_finish,
        .SampledObjectAlloc = on_allocation,
        .CompiledMethodLoad = on_compiled_method,
        .DynamicCodeGenerated = on_generated_code,
    };
    (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks);
    enable(jvmti, JVMTI_EVENT_VM_INIT);
    enable(jvmti, JVMTI_EVENT_GARBAGE_COLLECTION_START);
    enable(jvmti, JVMTI_EVENT_GARBAGE_COLLECTION_FINISH);
    enable(jvmti, JVMTI_EVENT_COMPILED_METHOD_LOAD);
    enable(jvmti, JVMTI_EVENT_DYNAMIC_CODE_GENERATED);
    return JNI_OK;
}
