package workers

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// checkEndpoints checks the addresses of KV events. Each rank takes the next port after the one before it.
func (w *Worker) checkEndpoints() error {
	if w.KVEvents != "" && w.KVEventsListen != "" {
		return errors.New("give kv_events or kv_events_listen, not both")
	}

	for _, endpoint := range []string{w.KVEvents, w.KVEventsListen, w.KVReplay} {
		if endpoint == "" {
			continue
		}

		host, port := splitEndpoint(endpoint)
		if port < 1 || port+w.Ranks > maxPort+1 {
			return fmt.Errorf("%q must be a port or tcp://host:port, with room above it for a port a rank", endpoint)
		}
		if endpoint == w.KVEventsListen && host == "" {
			return errors.New("kv_events_listen needs an address of this machine, such as tcp://10.0.0.5:5557")
		}
	}
	return nil
}

// splitEndpoint reads a bare port or tcp://host:port. The port is 0 if it is no number.
func splitEndpoint(endpoint string) (host string, port int) {
	host, digits, err := net.SplitHostPort(strings.TrimPrefix(endpoint, "tcp://"))
	if err != nil {
		digits = endpoint
	}
	port, _ = strconv.Atoi(digits)
	return host, port
}

// Endpoint returns a rank's address for KVEvents, KVEventsListen or KVReplay. It is empty if that is not set.
func (w Worker) Endpoint(endpoint string, rank int) string {
	if endpoint == "" {
		return ""
	}

	host, port := splitEndpoint(endpoint)
	switch {
	case host == "*" && endpoint == w.KVEventsListen:
		host = "0.0.0.0"
	case host == "" || host == "*":
		// The engine's own settings write * for its host, and users copy them.
		host, _, _ = net.SplitHostPort(w.Address)
	}
	return "tcp://" + net.JoinHostPort(host, strconv.Itoa(port+rank))
}

// ReportsCache reports whether the worker publishes KV events.
func (w Worker) ReportsCache() bool { return w.KVEvents != "" || w.KVEventsListen != "" }
