package bus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// callTimeout bounds one exchange with JetStream.
const callTimeout = 5 * time.Second

// Options says how to reach NATS.
type Options struct {
	// URL lists servers with commas between them, each with its credentials if it needs any.
	URL string
	// Name shows in the server's monitoring.
	Name string
	// Replicas is the copies of each stream and bucket that this connection creates. The default is 1.
	Replicas int
	// Background makes Connect succeed while NATS is away, and connect when it comes. Services want that; commands do not.
	Background bool
	// Log hears of lost and regained connections. The default discards.
	Log *slog.Logger
}

// Bus is a connection to NATS. It is safe for concurrent use.
type Bus struct {
	conn     *nats.Conn
	js       jetstream.JetStream
	log      *slog.Logger
	where    string
	replicas int
}

// Connect opens a connection, which then reconnects for ever. It creates nothing on the server.
func Connect(o Options) (*Bus, error) {
	b := &Bus{log: o.Log, where: Redact(o.URL), replicas: max(o.Replicas, 1)}
	if b.log == nil {
		b.log = slog.New(slog.DiscardHandler)
	}
	var err error
	b.conn, err = nats.Connect(o.URL,
		nats.Name(o.Name), nats.RetryOnFailedConnect(o.Background), nats.IgnoreAuthErrorAbort(),
		nats.MaxReconnects(-1), nats.ReconnectWait(500*time.Millisecond),
		nats.ReconnectBufSize(-1), // a request must fail now, not arrive after its caller has given up
		nats.PingInterval(5*time.Second), nats.MaxPingsOutstanding(2), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(*nats.Conn, error) { b.log.Warn("lost NATS; reconnecting", "url", b.where) }),
		nats.ReconnectHandler(func(*nats.Conn) { b.log.Info("connected to NATS", "url", b.where) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { b.log.Warn("NATS reports an error", "error", err) }),
	)
	if malformed := new(url.Error); errors.As(err, &malformed) { // its text holds the password
		return nil, errors.New("the NATS URL is malformed: write nats://user:password@host:4222, with special characters as %XX")
	} else if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w; start it with `gpuyard up`, or set --nats-url", b.where, err)
	}
	b.js, err = jetstream.New(b.conn, jetstream.WithDefaultTimeout(callTimeout), jetstream.WithPublishAsyncTimeout(callTimeout))
	if err != nil {
		b.conn.Close()
		return nil, err
	}
	return b, nil
}

// Close sends what is buffered, and ends the connection.
func (b *Bus) Close() {
	_ = b.conn.FlushTimeout(time.Second) // acknowledgements that are lost only cause a redelivery
	b.conn.Close()
}

// Ready fails while NATS is away. It is a readiness check.
func (b *Bus) Ready(context.Context) error {
	if !b.conn.IsConnected() {
		return fmt.Errorf("not connected to NATS at %s", b.where)
	}
	return nil
}

// Conn is the raw connection, for tests and diagnosis.
func (b *Bus) Conn() *nats.Conn { return b.conn }

// JetStream is the raw API, for tests and diagnosis.
func (b *Bus) JetStream() jetstream.JetStream { return b.js }

// Redact returns a list of server URLs without its credentials.
func Redact(urls string) string {
	servers := strings.Split(urls, ",")
	for i, server := range servers {
		if at := strings.LastIndex(server, "@"); at >= 0 {
			scheme, _, found := strings.Cut(server[:at], "://")
			if !found {
				scheme = "nats"
			}
			servers[i] = scheme + "://" + server[at+1:]
		}
	}
	return strings.Join(servers, ",")
}
