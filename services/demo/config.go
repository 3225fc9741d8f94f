package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
)

const (
	// DefaultHistory is the History that the commands ask for unless told otherwise.
	DefaultHistory = 24 * time.Hour

	maxHistory = 30 * 24 * time.Hour
)

// Config sets up the demo.
type Config struct {
	// Bus takes the events, and carries the jobs' requests to admission. It is required.
	Bus *bus.Bus
	// Log hears of what the demo waits for. The default discards.
	Log *slog.Logger
	// Ops takes the readiness check.
	Ops *ops.Service

	// History is how much of the past to publish, up to 30 days. What an earlier run has published is left out.
	History time.Duration
	// EngineListen has an address for each model server, or only for the first, and the others then take the next
	// ports. With none, no model server runs.
	EngineListen []string
	// RouterURL is where the traffic goes. With none there is no traffic.
	RouterURL string
	// RouterToken is that router's API key.
	RouterToken string
	// SetPrice, if set, stores the price of a GPU-hour on a simulated model. The demo tries it until it succeeds,
	// before it publishes anything.
	SetPrice func(ctx context.Context, model string, price float64) error
}

// Check reports a wrong setting.
func (c Config) Check() error {
	_, err := c.withDefaults()
	return err
}

// withDefaults checks the config and fills it in, with an address for each model server.
func (c Config) withDefaults() (Config, error) {
	if c.History > maxHistory {
		return c, errors.New("--history is over the limit of 30d")
	}
	if len(c.EngineListen) == 1 {
		addresses, err := consecutiveAddresses(c.EngineListen[0])
		if err != nil {
			return c, err
		}
		c.EngineListen = addresses
	}

	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.Ops = cmp.Or(c.Ops, ops.New("demo"))
	return c, nil
}

// consecutiveAddresses returns an address for each model server: the first, and then the ports that follow it.
func consecutiveAddresses(first string) ([]string, error) {
	host, portText, _ := net.SplitHostPort(first) // a malformed one has no port
	port, err := strconv.Atoi(portText)
	if err != nil || port <= 0 {
		return nil, fmt.Errorf("--engine-listen %q is not host:port, such as 127.0.0.1:8101", first)
	}

	addresses := []string{first}
	for i := 1; i < Engines; i++ {
		addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(port+i)))
	}
	return addresses, nil
}
