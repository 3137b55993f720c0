// The native methods of hmtt.Hmtt.

#include <hmtt.h>
#include <jni.h>

enum { MAX_NAME = 1024 };

JNIEXPORT jboolean JNICALL Java_hmtt_Hmtt_nativeIsRecording(JNIEnv *jni, jclass type) {
    return hmtt_is_recording();
}

JNIEXPORT void JNICALL Java_hmtt_Hmtt_nativeBegin(JNIEnv *jni, jclass type, jbyteArray name) {
    char text[MAX_NAME + 1];
    jsize length = (*jni)->GetArrayLength(jni, name);
    if (length > MAX_NAME) length = MAX_NAME;
    (*jni)->GetByteArrayRegion(jni, name, 0, length, (jbyte *)text);
    text[length] = '\0';
    hmtt_region_begin(text);
}

JNIEXPORT void JNICALL Java_hmtt_Hmtt_nativeEnd(JNIEnv *jni, jclass type) { hmtt_region_end(); }

JNIEXPORT void JNICALL Java_hmtt_Hmtt_nativeTag(JNIEnv *jni, jclass type, jlong value) {
    hmtt_tag((uint64_t)value);
}
