// Package client lets Go programs ask for GPU memory and carry out moves, with the calls that `gpuyard run` uses.
//
//	c, err := client.Connect(client.Options{})
//	…
//	lease, err := c.Acquire(ctx, grants.Request{Node: "gpu-7", Bytes: 20 << 30, Wait: true}, nil)
//	…
//	defer lease.Release(context.Background())
//
// Every call is safe to repeat. Calls on grants try again while NATS or the service is away, until
// their context ends, so give them a deadline. When the service answers and refuses, the error
// is a [*Refusal].
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/envfile"
)

// Options says how to reach gpuyard. An empty field is filled as the gpuyard command fills its flag: from the
// variable named here, else, unless URL is given, from the env file of `gpuyard up` or /etc/gpuyard/client.env.
type Options struct {
	// URL lists NATS servers, with their credentials (GPUYARD_NATS_URL, else nats://127.0.0.1:4222).
	URL string
	// CA is a PEM file of the authority that signs the servers' certificates (GPUYARD_NATS_CA).
	CA string
	// TLSName is the name that a server's certificate must have (GPUYARD_NATS_TLS_NAME).
	TLSName string
	// Cert is a PEM file of a client certificate (GPUYARD_NATS_CERT).
	Cert string
	// Key is a PEM file of that certificate's private key (GPUYARD_NATS_KEY).
	Key string
	// Creds is a NATS credentials file (GPUYARD_NATS_CREDS).
	Creds string
	// Log is told of outages. The default discards.
	Log *slog.Logger
}

// Client talks to gpuyard's services. It is safe for concurrent use.
type Client struct {
	bus     *bus.Bus
	log     *slog.Logger
	ownsBus bool // Close ends the connection
}

// Connect opens a connection, which then reconnects for ever.
func Connect(o Options) (*Client, error) {
	// The env file's other settings belong to the file's servers, so it is not read when the caller names others.
	var file map[string]string
	if o.URL == "" {
		var err error
		file, err = envfile.Load(os.Getenv("GPUYARD_ENV_FILE"))
		if err != nil {
			return nil, err
		}
	}
	setting := func(given, name string) string {
		return cmp.Or(given, os.Getenv("GPUYARD_NATS_"+name), file["GPUYARD_NATS_"+name])
	}

	b, err := bus.Connect(bus.Options{
		URL:     cmp.Or(setting(o.URL, "URL"), "nats://127.0.0.1:4222"),
		CA:      setting(o.CA, "CA"),
		TLSName: setting(o.TLSName, "TLS_NAME"),
		Cert:    setting(o.Cert, "CERT"),
		Key:     setting(o.Key, "KEY"),
		Creds:   setting(o.Creds, "CREDS"),
		Name:    "gpuyard client",
		Log:     o.Log,
	})
	if err != nil {
		return nil, err
	}

	c := Over(b, o.Log)
	c.ownsBus = true
	return c, nil
}

// Over returns a client on a connection that gpuyard's own commands and services already have. log may be nil.
func Over(b *bus.Bus, log *slog.Logger) *Client {
	return &Client{bus: b, log: cmp.Or(log, slog.New(slog.DiscardHandler))}
}

// Close ends the connection that Connect opened. Leases that were not released lapse.
func (c *Client) Close() {
	if c.ownsBus {
		c.bus.Close()
	}
}

// askAdmission sends one request until it is answered or ctx ends. away, if not nil, is told why it is not.
func askAdmission[Reply, Args any](
	ctx context.Context, c *Client, call string, args Args, away func(error),
) (Reply, error) {
	forbidden := false
	final := func(error) bool {
		if c.bus.Conn().IsClosed() {
			return true
		}
		forbidden = c.bus.Forbidden(call)
		return forbidden
	}

	reply, err := bus.RequestWithRetry[Reply](ctx, c.bus, call, args, bus.Retry{Final: final, Failed: away})
	if forbidden {
		return reply, fmt.Errorf("this NATS user may not call %s: use an operator's credentials", call)
	}
	if unanswered, ok := errors.AsType[*bus.UnansweredError](err); ok {
		return reply, fmt.Errorf("admission did not answer (%w): check that `gpuyard admission` or `gpuyard up` runs: %w",
			unanswered.Last, unanswered.Ended)
	}
	return reply, err
}
