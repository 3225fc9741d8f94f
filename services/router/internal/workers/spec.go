// Package workers reads where the model servers are: from flags, a config file and DNS.
package workers

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/textfile"
)

// The roles of a worker.
const (
	PoolAgg     = "agg"
	PoolPrefill = "prefill"
	PoolDecode  = "decode"
)

const (
	// MaxWorkers is the most workers that one router takes.
	MaxWorkers = 4096
	maxRanks   = 256
	dnsScheme  = "dns+"
)

// Spec describes a model server. It is one entry of the config file's "workers".
type Spec struct {
	// URL is the server's root. With a scheme of dns+http or dns+https, each address of the name is a worker.
	URL string
	// Name stands for the worker in records, logs and metrics. The default is its URL.
	Name string
	// Pool is agg (the default), prefill or decode.
	Pool string
	// Models overrides what the worker's /v1/models lists.
	Models []string
	// APIKey is sent with every request and probe. APIKeyEnv and APIKeyFile name other places to read it from.
	APIKey     string
	APIKeyEnv  string
	APIKeyFile string
	// Ranks is the number of data-parallel ranks behind the URL.
	Ranks int
	// GPUs lists the worker's GPU ids. With none, they are found from the producers' measurements.
	GPUs []string
	// MaxRequests limits the requests in flight on each rank. 0 means no limit.
	MaxRequests int
	// CacheTokens is the size of each rank's KV cache, where the worker's metrics do not give it.
	CacheTokens int
	// KVEvents is where rank 0 publishes its KV events: a port on the worker's host, or tcp://host:port.
	KVEvents string
	// KVEventsListen is where the router listens instead, for an engine that connects.
	KVEventsListen string
	// KVReplay is where rank 0 replays missed events, in the form of KVEvents.
	KVReplay string
}

// Worker is one server, with its spec checked and its defaults filled in.
type Worker struct {
	Spec
	// Base is the root of its routes. Address is the host:port to connect to, which differs for a DNS name.
	Base    url.URL
	Address string

	many bool // the name stands for each of its addresses
}

// check turns a spec into a worker. Its errors never quote a secret.
func (s Spec) check() (Worker, error) {
	w := Worker{Spec: s}
	if err := w.parseURL(); err != nil {
		return w, err
	}
	w.Name, w.Pool, w.Ranks = cmp.Or(s.Name, w.Base.String()), cmp.Or(strings.ToLower(s.Pool), PoolAgg), cmp.Or(s.Ranks, 1)
	if err := errors.Join(w.checkNumbers(), w.checkEvents(), w.readKey()); err != nil {
		return w, fmt.Errorf("worker %s: %w", w.Name, err)
	}
	return w, nil
}

func (w *Worker) parseURL() error {
	text, many := strings.CutPrefix(strings.TrimSpace(w.URL), dnsScheme)
	if strings.ContainsAny(text, "@?#") {
		return errors.New("a worker's URL takes no user, password or query: give its key as api_key or --worker-api-key")
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return fmt.Errorf("worker URL %q is not of the form http://host:8000 or dns+http://name:8000", w.URL)
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	if n, _ := strconv.Atoi(port); n < 1 || n > 65535 {
		return fmt.Errorf("worker URL %q: the port must be from 1 to 65535", w.URL)
	}
	path := strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/v1")
	w.Base, w.Address, w.many = url.URL{Scheme: u.Scheme, Host: u.Host, Path: path}, net.JoinHostPort(u.Hostname(), port), many
	return nil
}

func (w *Worker) checkNumbers() error {
	switch {
	case w.Pool != PoolAgg && w.Pool != PoolPrefill && w.Pool != PoolDecode:
		return fmt.Errorf("pool %q must be agg, prefill or decode", w.Pool)
	case w.Ranks < 1 || w.Ranks > maxRanks:
		return fmt.Errorf("dp_ranks must be from 1 to %d", maxRanks)
	case w.MaxRequests < 0 || w.CacheTokens < 0:
		return errors.New("max_requests and cache_tokens cannot be negative")
	case w.many && (len(w.GPUs) > 0 || w.KVEventsListen != ""):
		return errors.New("gpus and kv_events_listen describe one server: leave them out for a dns+ URL")
	}
	for _, id := range w.GPUs {
		if !strings.Contains(id, "/") {
			return fmt.Errorf("GPU %q must be a gpu_id, <node>/<UUID>: gpuyard status lists them", id)
		}
	}
	return nil
}

func (w *Worker) checkEvents() error {
	if w.KVEvents != "" && w.KVEventsListen != "" {
		return errors.New("give kv_events or kv_events_listen, not both")
	}
	for _, endpoint := range []string{w.KVEvents, w.KVEventsListen, w.KVReplay} {
		host, port := splitEndpoint(endpoint)
		if endpoint != "" && (port < 1 || port+w.Ranks > 65536) {
			return fmt.Errorf("%q must be a port or tcp://host:port, with room above it for a port a rank", endpoint)
		}
		if endpoint != "" && endpoint == w.KVEventsListen && host == "" {
			return errors.New("kv_events_listen needs an address of this machine, such as tcp://10.0.0.5:5557")
		}
	}
	return nil
}

func splitEndpoint(endpoint string) (host string, port int) {
	host, digits, err := net.SplitHostPort(strings.TrimPrefix(endpoint, "tcp://"))
	if err != nil {
		digits = endpoint
	}
	port, _ = strconv.Atoi(digits)
	return host, port
}

// Endpoint is a rank's address for KVEvents, KVEventsListen or KVReplay. It is empty if that is not set.
func (w Worker) Endpoint(endpoint string, rank int) string {
	if endpoint == "" {
		return ""
	}
	host, port := splitEndpoint(endpoint)
	switch {
	case host == "*" && endpoint == w.KVEventsListen:
		host = "0.0.0.0"
	case host == "" || host == "*": // as copied from the engine's own settings
		host, _, _ = net.SplitHostPort(w.Address)
	}
	return "tcp://" + net.JoinHostPort(host, strconv.Itoa(port+rank))
}

// ReportsCache says that the worker publishes KV events.
func (w Worker) ReportsCache() bool { return w.KVEvents != "" || w.KVEventsListen != "" }

func (w *Worker) readKey() error {
	switch {
	case w.APIKeyFile != "":
		key, err := textfile.Read(w.APIKeyFile, 64<<10)
		if err != nil {
			return fmt.Errorf("api_key_file: %w", err)
		}
		w.APIKey = string(key)
	case w.APIKeyEnv != "":
		if w.APIKey = os.Getenv(w.APIKeyEnv); w.APIKey == "" {
			return errors.New("api_key_env names a variable that is not set")
		}
	}
	if w.APIKey = strings.TrimSpace(w.APIKey); strings.ContainsFunc(w.APIKey, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return errors.New("the API key must be one line")
	}
	return nil
}
