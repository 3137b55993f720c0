// Names the code that the virtual machine compiles, line by line.

#include <stdlib.h>

#include "agent.h"

// It needs JVMTI's types first.
#include <jvmticmlr.h>

enum { MOST_METHODS = 255 };

// The method that was compiled, and those that were inlined into it.
struct methods {
    size_t count;
    jmethodID ids[MOST_METHODS];
    struct frame names[MOST_METHODS];
    bool is_library[MOST_METHODS];
};

// Its place among them, or -1.
static int find_method(jvmtiEnv *jvmti, struct methods *all, jmethodID method) {
    for (size_t i = 0; i < all->count; i++)
        if (all->ids[i] == method) return i;
    if (all->count == MOST_METHODS || !name_method(jvmti, method, &all->names[all->count])) return -1;
    all->ids[all->count] = method;
    all->is_library[all->count] = hmtt_is_library_(all->names[all->count].file);
    return all->count++;
}

// Of the calls that an instruction lies in, the innermost that is not the JDK's, or else the outermost.
static struct piece find_place(jvmtiEnv *jvmti, struct methods *all, const PCStackInfo *calls) {
    for (jint i = 0; i < calls->numstackframes; i++) {
        int number = find_method(jvmti, all, calls->methods[i]);
        if (number < 0 || (all->is_library[number] && i + 1 < calls->numstackframes)) continue;
        uint32_t line = find_line(jvmti, calls->methods[i], calls->bcis[i]);
        return (struct piece){.function = number, .line = line};
    }
    return (struct piece){0};
}

static const jvmtiCompiledMethodLoadInlineRecord *find_calls(const void *records) {
    const jvmtiCompiledMethodLoadRecordHeader *record = records;
    while (record != NULL && record->kind != JVMTI_CMLR_INLINE_INFO) record = record->next;
    return (const void *)record;
}

void JNICALL on_compiled_method(jvmtiEnv *jvmti, jmethodID method, jint size, const void *start,
                                jint map_length, const jvmtiAddrLocationMap *map, const void *records) {
    const jvmtiCompiledMethodLoadInlineRecord *record = find_calls(records);
    jint places = record ? record->numpcs : 0;
    struct methods all;
    all.count = 0;
    struct piece *pieces = calloc(places + 1, sizeof *pieces);
    if (pieces != NULL && find_method(jvmti, &all, method) == 0) {
        size_t count = 0;
        ptrdiff_t done = 0;
        // Each place is that of the instructions before it. The stubs after the last have no line.
        for (jint i = 0; i <= places; i++) {
            ptrdiff_t end = i < places ? (const char *)record->pcinfo[i].pc - (const char *)start : size;
            if (end <= done || end > size) continue;
            struct piece own = i < places ? find_place(jvmti, &all, &record->pcinfo[i]) : (struct piece){0};
            if (count == 0 || pieces[count - 1].function != own.function || pieces[count - 1].line != own.line)
                pieces[count++] = own;
            pieces[count - 1].size += end - done;
            done = end;
        }
        hmtt_code_(start, all.names, all.count, pieces, count);
    }
    free_frames(all.names, all.count);
    free(pieces);
}

// The interpreter, and stubs such as those that copy arrays.
void JNICALL on_generated_code(jvmtiEnv *jvmti, const char *name, const void *start, jint size) {
    hmtt_code_(start, &(struct frame){(char *)name, "", 0}, 1, &(struct piece){.size = size}, 1);
}
