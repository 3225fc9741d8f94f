package router

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/workers"
)

// Config sets up a router. It needs workers or a config file; the rest has defaults.
type Config struct {
	// Bus carries records out and hardware news in. With none, the router runs alone.
	Bus *bus.Bus
	Log *slog.Logger
	Ops *ops.Service

	// Listen is the gateway's address. Listener, if set, is used instead, and closed at the end.
	Listen   string
	Listener net.Listener
	// Token is the API key that clients must send. With none, only loopback is served, unless AllowUnauthenticated is set.
	Token                string
	AllowUnauthenticated bool

	Workers []Worker
	// ConfigFile lists more workers. It is read again every ReloadInterval, and DNS names are resolved as often.
	ConfigFile     string
	ReloadInterval time.Duration
	// WorkerAPIKey and WorkerMaxRequests apply to each worker that has none of its own.
	WorkerAPIKey      string
	WorkerMaxRequests int
	HealthInterval    time.Duration

	// Policy is one of Policies, or "default".
	Policy string
	// IndexBlocks bounds each pool's prefix index.
	IndexBlocks int

	MaxBodyBytes int64
	// MaxRequests bounds the requests being handled, and MaxQueue those waiting in each pool.
	MaxRequests, MaxQueue int
	// QueueTimeout bounds a wait at the router, and ResponseTimeout a worker's silence.
	QueueTimeout, ResponseTimeout time.Duration
	// DrainTimeout is how long open requests may go on once ctx has ended.
	DrainTimeout time.Duration

	// TenantHeader names the request header that is recorded as the tenant.
	TenantHeader string
	// ReplicaID is recorded as placement_replica_id. The default derives from the host's name and the address.
	ReplicaID int64
	// SpoolDir keeps records while NATS is away. With none, memory does.
	SpoolDir string
}

// Worker describes a model server. The config file has more settings.
type Worker struct {
	// URL is the server's root. With dns+http or dns+https, each address of the name is a worker.
	URL string
	// Name stands for it in records. The default is the URL.
	Name string
	// Pool is agg (the default), prefill or decode.
	Pool string
	// GPUs lists its GPU ids. With none, they are found from the producers' measurements.
	GPUs []string
	// Ranks is its number of data-parallel ranks.
	Ranks int
	// KVEventsPort is where its first rank publishes KV events, or 0.
	KVEventsPort int
}

// Policies lists the routing policies, the default first.
func Policies() []string { return decide.PolicyNames() }

// WithDefaults returns the config with a default in place of each zero value.
func (c Config) WithDefaults() Config {
	c.Log = cmp.Or(c.Log, slog.Default())
	c.Ops = cmp.Or(c.Ops, ops.New("router"))
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:8081")
	c.ReloadInterval = cmp.Or(c.ReloadInterval, 2*time.Second)
	c.HealthInterval = cmp.Or(c.HealthInterval, 2*time.Second)
	c.Policy = cmp.Or(c.Policy, "default")
	c.IndexBlocks = cmp.Or(c.IndexBlocks, 4_000_000)
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, 32<<20)
	c.MaxRequests = cmp.Or(c.MaxRequests, 16384)
	c.MaxQueue = cmp.Or(c.MaxQueue, 2048)
	c.QueueTimeout = cmp.Or(c.QueueTimeout, time.Minute)
	c.ResponseTimeout = cmp.Or(c.ResponseTimeout, 10*time.Minute)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, time.Minute)
	c.TenantHeader = cmp.Or(c.TenantHeader, "X-Tenant")
	return c
}

// secretHeaders must not be recorded as the tenant.
var secretHeaders = []string{"authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"}

// Check finds what is wrong with the settings themselves, without reading a file or opening a port.
func (c Config) Check() error {
	c = c.WithDefaults()
	switch {
	case len(c.Workers) == 0 && c.ConfigFile == "":
		return errors.New("there are no workers: give --worker http://host:8000, or --config")
	case min(c.ReloadInterval, c.HealthInterval, c.QueueTimeout, c.ResponseTimeout, c.DrainTimeout) < 0,
		min(c.IndexBlocks, c.MaxRequests, c.MaxQueue, c.WorkerMaxRequests) < 0, c.MaxBodyBytes < 0:
		return errors.New("a limit, timeout or interval is negative")
	case slices.Contains(secretHeaders, strings.ToLower(c.TenantHeader)):
		return fmt.Errorf("--tenant-header %s would put a secret in every record: choose another header", c.TenantHeader)
	}
	if _, err := decide.PolicyNamed(c.Policy); err != nil {
		return err
	}
	flags := c.source()
	flags.File = ""
	return flags.Reload()
}

func (c Config) source() *workers.Source {
	source := &workers.Source{File: c.ConfigFile, Defaults: workers.Spec{APIKey: c.WorkerAPIKey, MaxRequests: c.WorkerMaxRequests}}
	for _, w := range c.Workers {
		spec := workers.Spec{URL: w.URL, Name: w.Name, Pool: w.Pool, GPUs: w.GPUs, Ranks: w.Ranks}
		if w.KVEventsPort != 0 {
			spec.KVEvents = strconv.Itoa(w.KVEventsPort)
		}
		source.Fixed = append(source.Fixed, spec)
	}
	return source
}
