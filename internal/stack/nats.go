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
type NATS struct {
	server *server.Server
}

// StartNATS returns once the server takes connections.
func StartNATS(config NATSConfig) (*NATS, error) {
	options, err := serverOptions(config)
	if err != nil {
		return nil, err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("set up NATS: %w", err)
	}

	log := &natsLog{Logger: cmp.Or(config.Log, slog.New(slog.DiscardHandler))}
	s.SetLogger(log, false, false)
	s.Start()

	// The server reports a failure to start, such as a busy port, only through its log.
	deadline := time.Now().Add(time.Minute)
	for log.fatal.Load() == nil && time.Now().Before(deadline) {
		if s.ReadyForConnections(100 * time.Millisecond) {
			return &NATS{server: s}, nil
		}
	}

	s.Shutdown()
	reason := "it was not ready after a minute"
	if fatal := log.fatal.Load(); fatal != nil {
		reason = *fatal
	}
	return nil, errors.New("start NATS: " + reason)
}

func serverOptions(config NATSConfig) (*server.Options, error) {
	options := &server.Options{}
	if config.Secrets != nil {
		if err := secure(options, config.Secrets); err != nil {
			return nil, fmt.Errorf("set up NATS roles: %w", err)
		}
	}

	address, err := net.ResolveTCPAddr("tcp", cmp.Or(config.Listen, "127.0.0.1:0"))
	if err != nil {
		return nil, fmt.Errorf("the NATS address must be host:port: %w", err)
	}
	if config.Secrets == nil && !address.IP.IsLoopback() {
		return nil, fmt.Errorf("NATS has no passwords, so it may not listen on %s", config.Listen)
	}

	options.Host = "0.0.0.0"
	if address.IP != nil {
		options.Host = address.IP.String()
	}
	options.Port = cmp.Or(address.Port, server.RANDOM_PORT)

	options.JetStream = true
	options.StoreDir = config.Dir
	options.SyncAlways = config.SyncAlways
	options.NoSigs = true // the process handles signals, and stops the server after the services
	return options, nil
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
	options.AllowNonTLS = true
	options.TLSTimeout = 10 // seconds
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

// natsLog logs the server's warnings and errors one level lower, and keeps the error that stopped it.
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
