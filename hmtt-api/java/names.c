// Types, methods and lines, as a Java programmer writes them.

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent.h"

#define FORMAT(text, ...) (asprintf(text, __VA_ARGS__) >= 0 || (*(text) = NULL))

static void release(jvmtiEnv *jvmti, void *memory) { (*jvmti)->Deallocate(jvmti, memory); }

// `[[Ljava/lang/String;` becomes `java.lang.String[][]`.
static char *spell(const char *signature) {
    static const char LETTERS[] = "ZBCSIJFD";
    static const char *const PRIMITIVES[] = {"boolean", "byte", "char",  "short",
                                             "int",     "long", "float", "double"};
    size_t dimensions = strspn(signature, "[");
    const char *element = signature + dimensions;
    const char *letter = *element ? strchr(LETTERS, *element) : NULL;
    element = letter ? PRIMITIVES[letter - LETTERS] : element + (*element == 'L');
    size_t length = strcspn(element, ";");
    char *name = calloc(length + 2 * dimensions + 1, 1);
    if (name == NULL) return NULL;
    for (size_t i = 0; i < length; i++) name[i] = element[i] == '/' ? '.' : element[i];
    for (size_t i = 0; i < dimensions; i++) memcpy(name + length + 2 * i, "[]", 2);
    return name;
}

char *name_type(jvmtiEnv *jvmti, jclass type) {
    char *signature;
    if ((*jvmti)->GetClassSignature(jvmti, type, &signature, NULL) != JVMTI_ERROR_NONE) return NULL;
    char *name = spell(signature);
    release(jvmti, signature);
    return name;
}

bool name_method(jvmtiEnv *jvmti, jmethodID method, struct frame *frame) {
    jclass type;
    char *signature = NULL, *name = NULL, *file = NULL, *owner = NULL;
    *frame = (struct frame){0};
    if ((*jvmti)->GetMethodDeclaringClass(jvmti, method, &type) == JVMTI_ERROR_NONE &&
        (*jvmti)->GetClassSignature(jvmti, type, &signature, NULL) == JVMTI_ERROR_NONE &&
        (*jvmti)->GetMethodName(jvmti, method, &name, NULL, NULL) == JVMTI_ERROR_NONE &&
        (owner = spell(signature)) != NULL) {
        // A file lies in its package's folder.
        const char *path = signature + 1, *slash = strrchr(path, '/');
        bool has_file = (*jvmti)->GetSourceFileName(jvmti, type, &file) == JVMTI_ERROR_NONE;
        int kept = !has_file ? strcspn(path, ";") : slash ? slash + 1 - path : 0;
        if (FORMAT(&frame->function, "%s.%s", owner, name) &&
            !FORMAT(&frame->file, "%.*s%s", kept, path, has_file ? file : ".class"))
            free(frame->function);
    }
    free(owner);
    release(jvmti, signature);
    release(jvmti, name);
    release(jvmti, file);
    return frame->file != NULL;
}

uint32_t find_line(jvmtiEnv *jvmti, jmethodID method, jlocation location) {
    jint count;
    jvmtiLineNumberEntry *table, found = {.start_location = -1};
    if ((*jvmti)->GetLineNumberTable(jvmti, method, &count, &table) != JVMTI_ERROR_NONE) return 0;
    // The entry of a method lies before its first instruction.
    if (location < 0) location = 0;
    for (jint i = 0; i < count; i++)
        if (table[i].start_location <= location && table[i].start_location > found.start_location)
            found = table[i];
    release(jvmti, table);
    return found.line_number;
}

void free_frames(struct frame *frames, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(frames[i].function);
        free(frames[i].file);
    }
}
