package bus

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/inbox"
)

// callTimeout bounds one exchange with JetStream.
const callTimeout = 5 * time.Second

// Options says how to reach NATS.
type Options struct {
	// URL lists servers with commas between them, each with its credentials if it needs any.
	URL string
	// CA is a PEM file of the authorities that may sign the servers' certificates. Setting it demands TLS.
	CA string
	// TLSName is the name that a server's certificate must have. The default is the host in its URL.
	TLSName string
	// Cert and Key are PEM files for servers that ask for a client certificate.
	Cert, Key string
	// Creds is a NATS credentials file, with a user's JWT and seed.
	Creds string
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
	// refusal is why the server and this client last turned each other away, which waiting will not mend.
	refusal atomic.Pointer[string]
	// opened has the names of the streams and buckets that this connection has known to exist.
	opened sync.Map
}

// Connect opens a connection, which then reconnects for ever. It creates nothing on the server.
func Connect(o Options) (*Bus, error) {
	b := &Bus{log: o.Log, where: Redact(o.URL), replicas: max(o.Replicas, 1)}
	if b.log == nil {
		b.log = slog.New(slog.DiscardHandler)
	}
	options, err := o.identity()
	if err != nil {
		return nil, err
	}
	options = append(options,
		nats.Name(o.Name), nats.RetryOnFailedConnect(o.Background), nats.IgnoreAuthErrorAbort(), nats.Timeout(callTimeout),
		nats.MaxReconnects(-1), nats.ReconnectWait(500*time.Millisecond), nats.ReconnectJitter(100*time.Millisecond, 500*time.Millisecond),
		nats.ReconnectBufSize(-1), // a request must fail now, not arrive after its caller has given up
		nats.PingInterval(5*time.Second), nats.MaxPingsOutstanding(2), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(*nats.Conn, error) { b.log.Warn("lost NATS; reconnecting", "url", b.where) }),
		nats.ReconnectHandler(func(*nats.Conn) { b.refusal.Store(nil); b.log.Info("connected to NATS", "url", b.where) }),
		nats.ReconnectErrHandler(b.noteFailure), nats.ErrorHandler(b.noteError),
	)
	if b.conn, err = nats.Connect(o.URL, options...); err != nil {
		return nil, b.explain(err)
	}
	b.js, err = jetstream.New(b.conn, jetstream.WithDefaultTimeout(callTimeout), jetstream.WithPublishAsyncTimeout(callTimeout))
	if err != nil {
		b.conn.Close()
		return nil, err
	}
	return b, nil
}

// identity says who this client is, and whom it trusts.
func (o Options) identity() (options []nats.Option, err error) {
	if (o.Cert == "") != (o.Key == "") {
		return nil, errors.New("a client certificate needs both --nats-cert and --nats-key")
	}
	for _, path := range []string{o.CA, o.Cert, o.Key, o.Creds} {
		if _, err := os.Stat(path); path != "" && err != nil { // a service would otherwise retry for ever
			return nil, fmt.Errorf("read NATS credentials: %w", err)
		}
	}
	if o.TLSName != "" {
		options = append(options, nats.Secure(&tls.Config{ServerName: o.TLSName, MinVersion: tls.VersionTLS12}))
	}
	if o.CA != "" {
		options = append(options, nats.RootCAs(o.CA))
	}
	if o.Cert != "" {
		options = append(options, nats.ClientCert(o.Cert, o.Key))
	}
	if o.Creds != "" {
		options = append(options, nats.UserCredentials(o.Creds))
	}
	if user := userName.FindStringSubmatch(o.URL); user != nil && inbox.Prefix(user[1]) != "" {
		options = append(options, nats.CustomInboxPrefix(inbox.Prefix(user[1])))
	}
	return options, nil
}

// explain gives a failure to connect its next step, and keeps the URL's credentials out of it.
func (b *Bus) explain(err error) error {
	if malformed := new(url.Error); errors.As(err, &malformed) { // its text holds the password
		return errors.New("the NATS URL is malformed: write nats://user:password@host:4222, with special characters as %XX")
	}
	next := cmp.Or(remedy(err), "start it with `gpuyard up`, or set --nats-url")
	return fmt.Errorf("connect to NATS at %s: %w; %s", b.where, err, next)
}

// remedy says how to mend a refusal, and is empty for a server that is only away.
func remedy(err error) string {
	text := strings.ToLower(err.Error())
	switch {
	case strings.Contains(text, nats.AUTHORIZATION_ERR):
		return "check the user and password in --nats-url, or --nats-creds"
	case strings.Contains(text, "x509:"):
		return "give its authority with --nats-ca, and the name in its certificate with --nats-tls-name"
	case errors.Is(err, nats.ErrSecureConnWanted):
		return "turn TLS on in the server, or use a nats:// URL without --nats-ca"
	}
	return ""
}

func (b *Bus) noteFailure(_ *nats.Conn, err error) {
	if remedy(err) == "" {
		return
	}
	text := b.explain(err).Error()
	if last := b.refusal.Swap(&text); last == nil {
		b.log.Warn("NATS refuses the connection; trying again", "error", text)
	}
}

func (b *Bus) noteError(_ *nats.Conn, _ *nats.Subscription, err error) {
	switch {
	case errors.Is(err, nats.ErrAuthorization): // noteFailure has it
	case strings.Contains(err.Error(), "STREAM.CREATE.GPUYARD_"): // usual at a first start, and the caller says so
	case errors.Is(err, nats.ErrPermissionViolation):
		b.log.Warn("this NATS user's role does not allow that", "error", err)
	default:
		b.log.Warn("NATS reports an error", "error", err)
	}
}

// Close sends what is buffered, and ends the connection.
func (b *Bus) Close() {
	_ = b.conn.FlushTimeout(time.Second) // acknowledgements that are lost only cause a redelivery
	b.conn.Close()
}

// Ready fails while NATS is away. It is a readiness check.
func (b *Bus) Ready(context.Context) error {
	if b.conn.IsConnected() {
		return nil
	}
	if refusal := b.refusal.Load(); refusal != nil {
		return errors.New(*refusal)
	}
	return fmt.Errorf("not connected to NATS at %s", b.where)
}

// Conn is the raw connection, for tests and diagnosis.
func (b *Bus) Conn() *nats.Conn { return b.conn }

// JetStream is the raw API, for tests and diagnosis.
func (b *Bus) JetStream() jetstream.JetStream { return b.js }

var (
	userName = regexp.MustCompile(`^\s*(?:\w+://)?(\w+):[^@]*@`)
	// A password may hold a comma or an @, so credentials run to the last @ before the next server's scheme.
	nextServer = regexp.MustCompile(`,\s*(?:nats|tls|wss?)://`)
	scheme     = regexp.MustCompile(`^,?\s*(?:nats|tls|wss?)://`)
)

// Redact returns a list of server URLs without its credentials.
func Redact(urls string) string {
	var clean strings.Builder
	for urls != "" {
		end := len(urls)
		if next := nextServer.FindStringIndex(urls[1:]); next != nil {
			end = next[0] + 1
		}
		server := urls[:end]
		if at := strings.LastIndex(server, "@"); at >= 0 {
			server = cmp.Or(scheme.FindString(server), "nats://") + server[at+1:]
		}
		clean.WriteString(server)
		urls = urls[end:]
	}
	return clean.String()
}
