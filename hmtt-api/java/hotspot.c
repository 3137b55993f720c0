// JVMTI has no word for addresses. They come from the tables that HotSpot exports for debuggers.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "agent.h"

static void *hotspot;

bool find_hotspot(void) { return (hotspot = dlopen("libjvm.so", RTLD_LAZY | RTLD_NOLOAD)) != NULL; }

static uintptr_t exported(const char *name) {
    const uintptr_t *value = hotspot ? dlsym(hotspot, name) : NULL;
    return value ? *value : 0;
}

static bool is_text_at(uintptr_t address, const char *text) {
    return word_at(address) && strcmp((const char *)word_at(address), text) == 0;
}

bool find_field(const char *type, const char *name, uintptr_t *place) {
    uintptr_t entry = exported("gHotSpotVMStructs");
    uintptr_t stride = exported("gHotSpotVMStructEntryArrayStride");
    uintptr_t type_at = exported("gHotSpotVMStructEntryTypeNameOffset");
    uintptr_t name_at = exported("gHotSpotVMStructEntryFieldNameOffset");
    for (; entry && stride && word_at(entry + type_at); entry += stride) {
        if (!is_text_at(entry + type_at, type) || !is_text_at(entry + name_at, name)) continue;
        uintptr_t address = word_at(entry + exported("gHotSpotVMStructEntryAddressOffset"));
        *place = address ? address : word_at(entry + exported("gHotSpotVMStructEntryOffsetOffset"));
        return true;
    }
    return false;
}

static size_t size_of(const char *type) {
    uintptr_t entry = exported("gHotSpotVMTypes");
    uintptr_t stride = exported("gHotSpotVMTypeEntryArrayStride");
    uintptr_t type_at = exported("gHotSpotVMTypeEntryTypeNameOffset");
    for (; entry && stride && word_at(entry + type_at); entry += stride)
        if (is_text_at(entry + type_at, type))
            return word_at(entry + exported("gHotSpotVMTypeEntrySizeOffset"));
    return 0;
}

bool is_flag_set(const char *name) {
    uintptr_t flags, count, name_at, value_at;
    size_t size = size_of("JVMFlag");
    if (!find_field("JVMFlag", "flags", &flags) || !find_field("JVMFlag", "numFlags", &count) ||
        !find_field("JVMFlag", "_name", &name_at) || !find_field("JVMFlag", "_addr", &value_at))
        return false;
    for (size_t i = 0; i < word_at(count); i++) {
        uintptr_t flag = word_at(flags) + i * size;
        if (is_text_at(flag + name_at, name)) return *(const bool *)word_at(flag + value_at);
    }
    return false;
}
