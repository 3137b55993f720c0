// Keeps some of the large arrays that three threads make, and prints where the JVM itself says they are.
import java.lang.reflect.Field;
import java.util.ArrayList;
import sun.misc.Unsafe;

public class Moving {
    static final Object[] kept = new Object[12];
    static volatile Object small;

    static void make(int first) {
        for (int round = 0; round < 100; round++) {
            kept[first + round % 4] = new int[(1 << 18) + 2 * (100 * first + round)];
            for (int i = 0; i < 3000; i++) small = new byte[100];
        }
    }

    public static void main(String[] arguments) throws Exception {
        var list = new ArrayList<String>(300_001);
        var threads = new Thread[3];
        for (int i = 0; i < 3; i++) {
            int first = 4 * i;
            (threads[i] = new Thread(() -> make(first))).start();
        }
        for (Thread thread : threads) thread.join();
        System.gc();
        Field field = Unsafe.class.getDeclaredField("theUnsafe");
        field.setAccessible(true);
        Unsafe unsafe = (Unsafe) field.get(null);
        for (int i = 0; i < kept.length; i++) {
            long address = unsafe.getLong(kept, Unsafe.ARRAY_OBJECT_BASE_OFFSET + 8L * i);
            System.out.println(address + " " + (16 + 4L * ((int[]) kept[i]).length));
        }
        list.clear();
    }
}
