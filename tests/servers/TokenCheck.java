import java.nio.charset.StandardCharsets;
import java.util.*;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;

/** Lets a broker take the tokens of the tests' OAuth endpoint, and those signed as MSK wants them. */
public class TokenCheck implements AuthenticateCallbackHandler {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    public void handle(Callback[] callbacks) {
        for (var callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback asked) {
                var value = asked.tokenValue();
                // The broker counts the lifetime in nanoseconds, where Long.MAX_VALUE overflows.
                var expiry = System.currentTimeMillis() + 600_000;
                if (isValid(value)) asked.token(new Token(value, Set.of(), expiry, "cdc", 0L));
                else asked.error("invalid_token", null, null);
            }
        }
    }

    static boolean isValid(String token) {
        if (token.contains(".")) return token.endsWith(".signed");
        var url = new String(Base64.getUrlDecoder().decode(token), StandardCharsets.UTF_8);
        return url.contains("Action=kafka-cluster%3AConnect")
                && url.matches(".*X-Amz-Credential=TESTKEY%2F\\d+%2Feu-west-1%2Fkafka-cluster%2F.*");
    }

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

    public void close() {}
}
