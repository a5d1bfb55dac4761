import java.lang.reflect.Field;
import java.net.InetAddress;
import java.util.Arrays;

/** Runs a main class with loopback as the wildcard address. Hive often ignores its bind host. */
public class OnLoopback {
  public static void main(String[] args) throws Exception {
    Field field = InetAddress.class.getDeclaredField("impl");
    field.setAccessible(true);
    Object addresses = field.get(null);
    Field wildcard = addresses.getClass().getDeclaredField("anyLocalAddress");
    wildcard.setAccessible(true);
    wildcard.set(addresses, InetAddress.getByName("127.0.0.1"));
    Object rest = Arrays.copyOfRange(args, 1, args.length);
    Class.forName(args[0]).getMethod("main", String[].class).invoke(null, rest);
  }
}
