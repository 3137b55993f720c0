package hmtt;

/**
 * Regions and tags for HMTT. The calls do nothing without the daemon, or without the library
 * {@code hmtt_java}, which is loaded as an agent or found on {@code java.library.path}.
 */
public final class Hmtt {
    private static final boolean LOADED = load();
    private static final Region REGION = new Region();

    private Hmtt() {}

    /** Ends the thread's innermost region when it is closed. */
    public static final class Region implements AutoCloseable {
        private Region() {}

        @Override
        public void close() {
            if (LOADED) nativeEnd();
        }
    }

    /** Begins a region of this thread's time, for use in {@code try}. Regions nest. */
    public static Region region(String name) {
        if (LOADED) nativeBegin(String.valueOf(name).getBytes(java.nio.charset.StandardCharsets.UTF_8));
        return REGION;
    }

    /** Puts a value in the trace, at this exact place among the accesses. */
    public static void tag(long value) {
        if (LOADED) nativeTag(value);
    }

    private static boolean load() {
        try {
            System.loadLibrary("hmtt_java");
        } catch (UnsatisfiedLinkError notOnThePath) {
            // The virtual machine looks for native methods in its agents too.
        }
        try {
            return nativeIsRecording();
        } catch (UnsatisfiedLinkError absent) {
            return false;
        }
    }

    private static native boolean nativeIsRecording();

    private static native void nativeBegin(byte[] name);

    private static native void nativeEnd();

    private static native void nativeTag(long value);
}
