// Package stack runs the servers that gpuyard needs on one machine: an embedded NATS and a private PostgreSQL.
package stack

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/gpuyard/gpuyard/internal/access"
)

// NATSConfig sets up an embedded server.
type NATSConfig struct {
	// Dir holds the streams.
	Dir string
	// Listen is host:port. The default is a free port on loopback.
	Listen string
	// Secrets gives each role its password. With none, anyone may do anything, so the server must stay on loopback.
	Secrets *access.Secrets
	// SyncAlways writes each event through to the disk before acknowledging it. Otherwise that happens every two minutes.
	SyncAlways bool
	// Log hears of the server's warnings and errors. The default discards.
	Log *slog.Logger
}

// NATS is a running server with JetStream.
type NATS struct{ server *server.Server }

// StartNATS returns once the server takes connections.
func StartNATS(c NATSConfig) (*NATS, error) {
	options := &server.Options{}
	if c.Secrets != nil {
		if err := secure(options, c.Secrets); err != nil {
			return nil, fmt.Errorf("set up NATS roles: %w", err)
		}
	}
	address, err := net.ResolveTCPAddr("tcp", cmp.Or(c.Listen, "127.0.0.1:0"))
	if err != nil {
		return nil, fmt.Errorf("the NATS address must be host:port: %w", err)
	}
	if c.Secrets == nil && !address.IP.IsLoopback() {
		return nil, fmt.Errorf("NATS has no passwords, so it may not listen on %s", c.Listen)
	}
	options.Host, options.Port = "0.0.0.0", cmp.Or(address.Port, server.RANDOM_PORT)
	if address.IP != nil {
		options.Host = address.IP.String()
	}
	options.JetStream, options.StoreDir, options.SyncAlways, options.NoSigs = true, c.Dir, c.SyncAlways, true
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("set up NATS: %w", err)
	}
	log := &natsLog{Logger: cmp.Or(c.Log, slog.New(slog.DiscardHandler))}
	s.SetLogger(log, false, false)
	s.Start()
	for deadline := time.Now().Add(time.Minute); log.fatal.Load() == nil && time.Now().Before(deadline); {
		if s.ReadyForConnections(100 * time.Millisecond) {
			return &NATS{s}, nil
		}
	}
	s.Shutdown()
	return nil, errors.New("start NATS: " + *cmp.Or(log.fatal.Load(), new("it was not ready after a minute")))
}

// secure adds the roles, and offers TLS. Joined machines demand it; tools on loopback need no certificate.
func secure(options *server.Options, secrets *access.Secrets) error {
	host, _ := os.Hostname() // joined machines check access.ServerName instead
	pair, err := secrets.ServerCertificate(host)
	if err != nil {
		return err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return err
	}
	options.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	options.AllowNonTLS, options.TLSTimeout = true, 10
	return options.ProcessConfigString(secrets.Accounts())
}

// Address is host:port, as this machine reaches the server.
func (n *NATS) Address() string {
	address := n.server.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", strconv.Itoa(address.Port))
	}
	return address.String()
}

// Stop ends the server, and returns when its streams are on disk.
func (n *NATS) Stop() {
	n.server.Shutdown()
	n.server.WaitForShutdown()
}

// natsLog passes on the server's warnings, and keeps the error that stopped it.
type natsLog struct {
	*slog.Logger
	fatal atomic.Pointer[string]
}

func (l *natsLog) Warnf(format string, v ...any)  { l.Debug(fmt.Sprintf(format, v...)) }
func (l *natsLog) Errorf(format string, v ...any) { l.Warn(fmt.Sprintf(format, v...)) }
func (l *natsLog) Fatalf(format string, v ...any) { l.fatal.Store(new(fmt.Sprintf(format, v...))) }
func (*natsLog) Noticef(string, ...any)           {}
func (*natsLog) Debugf(string, ...any)            {}
func (*natsLog) Tracef(string, ...any)            {}
