import com.sun.management.HotSpotDiagnosticMXBean;
import com.sun.net.httpserver.HttpServer;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;

/** Keeps /hold?mi=N alive, makes garbage for /churn?mi=N, and answers with its heap's limit in MiB. */
public class App {
    static final int BLOCK = 16 << 10, PER_MI = 64;
    static byte[][] held = {};

    static long limit() {
        var vm = ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class);
        return Long.parseLong(vm.getVMOption("SoftMaxHeapSize").getValue()) >> 20;
    }

    static void fill(int mi) {
        for (int i = 0; i < mi * PER_MI; i++) {
            held[i % held.length] = new byte[BLOCK];
            if (i % PER_MI == 0) { // a concurrent collector must be able to keep up, also on a busy machine
                java.util.concurrent.locks.LockSupport.parkNanos(20_000_000);
            }
        }
    }

    public static void main(String[] args) throws Exception {
        var server = HttpServer.create(new InetSocketAddress(8080), 0);
        server.createContext("/", exchange -> {
            var uri = exchange.getRequestURI();
            int mi = Integer.parseInt(uri.getQuery().substring("mi=".length()));
            if (uri.getPath().equals("/hold")) {
                held = new byte[mi * PER_MI][];
            }
            fill(mi);
            var answer = Long.toString(limit()).getBytes();
            exchange.sendResponseHeaders(200, answer.length);
            exchange.getResponseBody().write(answer);
            exchange.close();
        });
        server.start();
    }
}
