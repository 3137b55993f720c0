// Follows large objects from their allocation, through each pause of the collector, to their end.
//
// In HotSpot a weak reference points to a word that holds the object's address, or 0 once it is dead.

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "agent.h"

enum { SMALLEST = 1 << 20, DEPTH = 32, LAST_VERSION = 25 };
// The distance between samples is random, and at most 19 times this. So none of ours is passed over.
enum { SAMPLE_DISTANCE = 48 << 10 };

struct object {
    struct object *next;
    jweak reference;
    // Where it was last declared, or 0.
    uintptr_t address;
    size_t size;
    size_t depth;
    struct frame stack[1 + DEPTH];
};

// A pause takes it too, so its holder never calls the virtual machine.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// A dead one's reference can be deleted only outside a pause.
static struct object *living, *dead;
static bool is_collecting;

void prepare_for_objects(jvmtiEnv *jvmti) {
    jvmtiCapabilities wanted = {.can_generate_sampled_object_alloc_events = 1};
    // Before any thread has drawn its first distance.
    if ((*jvmti)->AddCapabilities(jvmti, &wanted) == JVMTI_ERROR_NONE)
        (*jvmti)->SetHeapSamplingInterval(jvmti, SAMPLE_DISTANCE);
}

void follow_objects(jvmtiEnv *jvmti, int version) {
    // The other collectors move objects while the program runs.
    bool moves_in_pauses =
        is_flag_set("UseSerialGC") || is_flag_set("UseG1GC") || is_flag_set("UseParallelGC");
    if (moves_in_pauses && version <= LAST_VERSION) enable(jvmti, JVMTI_EVENT_SAMPLED_OBJECT_ALLOC);
}

static uintptr_t present_address(const struct object *object) {
    // The lowest bits tell kinds of references apart.
    return word_at((uintptr_t)object->reference & ~(uintptr_t)7);
}

static void declare(struct object *object) {
    object->address = present_address(object);
    if (object->address) hmtt_object_(object->address, object->size, object->stack, object->depth);
}

static void discard(JNIEnv *jni, struct object *list) {
    for (struct object *next; list != NULL; list = next) {
        next = list->next;
        if (list->reference != NULL) (*jni)->DeleteWeakGlobalRef(jni, list->reference);
        free_frames(list->stack, list->depth);
        free(list);
    }
}

static bool describe(jvmtiEnv *jvmti, jclass type, struct object *object) {
    jint count;
    jvmtiFrameInfo calls[DEPTH];
    object->stack[object->depth++] = (struct frame){name_type(jvmti, type), strdup(""), 0};
    if ((*jvmti)->GetStackTrace(jvmti, NULL, 0, DEPTH, calls, &count) != JVMTI_ERROR_NONE) count = 0;
    for (jint i = 0; i < count && name_method(jvmti, calls[i].method, &object->stack[1 + i]); i++)
        object->stack[object->depth++].line = find_line(jvmti, calls[i].method, calls[i].location);
    return object->stack[0].function != NULL && object->stack[0].file != NULL;
}

void JNICALL on_allocation(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread, jobject new, jclass type,
                           jlong size) {
    struct object *object = size < SMALLEST ? NULL : calloc(1, sizeof *object);
    if (object == NULL) return;
    object->size = size;
    if (describe(jvmti, type, object)) object->reference = (*jni)->NewWeakGlobalRef(jni, new);
    if (object->reference == NULL) return discard(jni, object);

    pthread_mutex_lock(&lock);
    object->next = living;
    living = object;
    // This thread runs on during a pause, whose end then declares the object.
    if (!is_collecting) declare(object);
    struct object *ended = dead;
    dead = NULL;
    pthread_mutex_unlock(&lock);
    discard(jni, ended);
}

void hold_objects(void) {
    pthread_mutex_lock(&lock);
    is_collecting = true;
    pthread_mutex_unlock(&lock);
}

void find_objects_again(void) {
    pthread_mutex_lock(&lock);
    // All that have left end first, since one may now lie where another did.
    for (struct object *object = living; object != NULL; object = object->next) {
        if (object->address == present_address(object)) continue;
        hmtt_pool_free((void *)object->address);
        object->address = 0;
    }
    for (struct object **link = &living, *object; (object = *link) != NULL;) {
        if (object->address == 0) declare(object);
        if (object->address != 0) {
            link = &object->next;
        } else {
            *link = object->next;
            object->next = dead;
            dead = object;
        }
    }
    is_collecting = false;
    pthread_mutex_unlock(&lock);
}
